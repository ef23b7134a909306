core_sources += files(
  'confine.c',
  'jail.c',
  'landlock.c',
  'mount_steps.c',
  'mounts.c',
  'seccomp.c',
  'syscalls.c',
)

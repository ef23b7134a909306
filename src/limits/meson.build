core_sources += files(
  'cgroup.c',
  'probes.c',
  'proc_usage.c',
  'processors.c',
  'scope.c',
  'watchdog.c',
)

core_sources += files(
  'cgroup.c',
  'proc_usage.c',
  'scope.c',
  'watchdog.c',
)

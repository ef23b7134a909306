core_sources += files(
  'caller.c',
  'file_tracker.c',
  'freezer.c',
  'init.c',
  'inotify.c',
  'lineage.c',
  'listener.c',
  'processes.c',
  'rename.c',
  'spawn.c',
  'tool.c',
  'tracer.c',
)

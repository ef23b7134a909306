core_sources += files(
  'caller.c',
  'file_tracker.c',
  'freezer.c',
  'guest_mounts.c',
  'init.c',
  'keys.c',
  'lineage.c',
  'listener.c',
  'processes.c',
  'rename.c',
  'spawn.c',
  'tracer.c',
)

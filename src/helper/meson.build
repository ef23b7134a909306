core_sources += files(
  'confine.c',
  'roles.c',
  'run.c',
)

core_sources += files(
  'container.c',
  'facts.c',
  'identity.c',
  'state_directory.c',
  'tables.c',
  'wildcards.c',
  'wildcards_helper.c',
)

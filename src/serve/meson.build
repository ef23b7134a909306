core_sources += files(
  'commands.c',
  'copies.c',
  'copy_helper.c',
  'files.c',
  'jobs.c',
  'listing.c',
  'serve.c',
  'sessions.c',
)

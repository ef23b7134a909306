core_sources += files(
  'commands.c',
  'open.c',
  'serve.c',
  'server.c',
)

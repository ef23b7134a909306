core_sources += files(
  'client.c',
  'control.c',
  'failure.c',
  'params.c',
  'rpc.c',
  'stdio_server.c',
  'transcript.c',
)

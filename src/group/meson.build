core_sources += files(
  'blame.c',
  'daemon.c',
  'member.c',
  'namespaces.c',
  'wire.c',
)

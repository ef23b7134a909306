core_sources += files(
  'blame.c',
  'config.c',
  'daemon.c',
  'member.c',
  'members.c',
  'namespaces.c',
  'wire.c',
)

core_sources += files(
  'boot.c',
  'cell.c',
  'exits.c',
  'files.c',
  'guest.c',
  'limits.c',
  'net.c',
)

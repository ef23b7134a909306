core_sources += files(
  'boot.c',
  'cell.c',
  'guest.c',
  'net.c',
)

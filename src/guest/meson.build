core_sources += files(
  'boot.c',
  'cell.c',
  'guest.c',
  'local_replies.c',
  'net.c',
)

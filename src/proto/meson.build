core_sources += files(
  'channel.c',
  'frame.c',
  'guest.c',
  'link.c',
)

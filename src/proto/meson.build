core_sources += files(
  'channel.c',
  'frame.c',
  'link.c',
)

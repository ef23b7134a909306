core_sources += files(
  'channel.c',
  'channel_receive.c',
  'frame.c',
  'frame_replies.c',
  'link.c',
  'link_receive.c',
)

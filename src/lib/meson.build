# The parts of base and proto that a client needs are compiled again, as position-independent code.
# base/xalloc.c exits, so it is left out: the link fails if the library can reach it.
library_sources = files(
  '../api/client.c',
  '../api/control.c',
  '../api/failure.c',
  '../api/params.c',
  '../api/transcript.c',
  '../base/buffer.c',
  '../base/capture.c',
  '../base/drain.c',
  '../base/error.c',
  '../base/fd.c',
  '../base/json.c',
  '../base/list.c',
  '../base/loop.c',
  '../base/process.c',
  '../base/reader.c',
  '../base/socket.c',
  '../base/text.c',
  '../proto/channel.c',
  '../proto/frame.c',
  '../proto/link.c',
  'handle.c',
  'result.c',
  'specjail.c',
)
library_symbols = meson.current_source_dir() / 'specjail.map'

core_sources += files(
  'image.c',
  'layer.c',
  'manifest.c',
  'reference.c',
  'skopeo.c',
  'store.c',
  'unpack.c',
  'user.c',
)

core_sources += files(
  'image.c',
  'layer.c',
  'manifest.c',
  'reference.c',
  'save.c',
  'save_helper.c',
  'skopeo.c',
  'store.c',
  'unpack.c',
  'user.c',
)

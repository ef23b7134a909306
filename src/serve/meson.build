core_sources += files('serve.c')

write_manual = executable(
  'write_manual',
  '../tools/write_manual.c',
  objects: specjail.extract_all_objects(recursive: false),
  dependencies: core_dependency,
  link_args: '-Wl,--wrap=main',
)
# Whole directories, since only the table of subcommands knows which pages there are.
custom_target(
  'manual',
  input: [
    '../docs/cli.md',
    'specjail.1.in',
    'specjail-batch.1.in',
    'specjail-checkpoint.1.in',
    'specjail-image-list.1.in',
    'specjail-image-pull.1.in',
    'specjail-image-save.1.in',
    'specjail-open.1.in',
    'specjail-policy-check.1.in',
    'specjail-policy-export.1.in',
    'specjail-race.1.in',
    'specjail-run.1.in',
    'specjail-sync.1.in',
    'libspecjail.3.in',
    'specjail.yaml.5.in',
    'specjail.rego.5.in',
  ],
  output: ['man1', 'man3', 'man5', 'cli.md'],
  command: fixed_addresses + [write_manual, meson.current_source_dir(), '@INPUT0@', '@OUTDIR@'],
  install: true,
  install_dir: [get_option('mandir'), get_option('mandir'), get_option('mandir'), false],
  install_tag: 'man',
)

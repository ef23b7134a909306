cmocka = dependency('cmocka')
support = static_library('support', 'support.c', 'peer.c', dependencies: [core_dependency, cmocka])

subjects = [
  'address',
  'buffer',
  'capture',
  'commit_plan',
  'dns',
  'environment',
  'fifos',
  'frame',
  'git_index',
  'gitconfig',
  'hello',
  'hostname',
  'init',
  'link',
  'list',
  'manifest',
  'path',
  'planner',
  'policy_entries',
  'port_mirror',
  'proxy',
  'reader',
  'redact',
  'rego',
  'request_path',
  'ruling',
  'scrub',
  'seccomp',
  'secret_files',
  'spawn',
  'text',
  'tree',
  'units',
]
foreach subject : subjects
  program = executable(
    'test_' + subject,
    'test_@0@.c'.format(subject),
    link_with: support,
    dependencies: [proxy_dependency, core_dependency, cmocka],
  )
  test(subject, program, timeout: 180)
endforeach

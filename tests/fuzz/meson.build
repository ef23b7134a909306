targets = {
  'agent_keys': [],
  'agent_settings': [],
  'batch': [],
  'dns': [],
  'guest': ['-Wl,--wrap=socket,--wrap=socket_connect,--wrap=socket_bound,--wrap=socket_listen'],
  'frames': [],
  'git': [],
  'git_grants': [],
  'graphql': [],
  'hello': [],
  'hook': [],
  'http': ['-Wl,--wrap=socket_send'],
  'image': [],
  'journal': ['-Wl,--wrap=read_file'],
  'lines': [],
  'listing': [],
  'patch': ['-Wl,--wrap=file_access_open,--wrap=file_writes_add'],
  'pem': [],
  'policy': [],
  'proposal': [],
  'proxy': [],
  'refusal': [],
  'rego': [],
  'rpc': [],
  'secret_files': [],
  'settings': [],
  'shell': [],
  'tokens': [],
  'transcripts': [],
  'net_monitor': ['-Wl,--wrap=dial_start,--wrap=dial_cancel,--wrap=link_send'],
}
if fuse.found()
  targets += {'files': []}
endif
replay = static_library('replay', 'replay.c', dependencies: core_dependency)
foreach name, link_args : targets
  source = 'fuzz_@0@.c'.format(name)
  if '-fsanitize=fuzzer-no-link' in get_option('c_args')
    executable('fuzz_' + name, source, dependencies: [proxy_dependency, core_dependency], link_args: link_args + ['-fsanitize=fuzzer'])
  else
    program = executable('replay_' + name, source, link_whole: replay, dependencies: [proxy_dependency, core_dependency], link_args: link_args)
    test('seeds_' + name, program, args: [files('seeds.txt'), name], timeout: 180)
  endif
endforeach

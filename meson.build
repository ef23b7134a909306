project(
  'specjail',
  'c',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>=1.0',
  default_options: ['c_std=gnu11', 'warning_level=2', 'optimization=2', 'debug=true', 'b_pie=true'],
)

compiler = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DSPECJAIL_VERSION="@0@"'.format(meson.project_version()),
  compiler.get_supported_arguments(
    '-Wshadow',
    '-Wvla',
    '-Wstrict-prototypes',
    '-Wmissing-prototypes',
    '-Wimplicit-fallthrough',
    # Tables rely on zeroes for the rest of a row, and callbacks on a common signature.
    '-Wno-missing-field-initializers',
    '-Wno-unused-parameter',
    # Messages are cut to their buffers on purpose.
    '-Wno-format-truncation',
    '-fstack-protector-strong',
    '-fstack-clash-protection',
    # A start may have to copy the static program, so the linker must be able to leave out what that never calls.
    '-ffunction-sections',
    '-fdata-sections',
  ),
  language: 'c',
)
sanitized = get_option('b_sanitize') != 'none'
if not sanitized and get_option('optimization') != '0'
  add_project_arguments('-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=2', language: 'c')
endif
if sanitized
  # UBSan would otherwise print its finding and let the test pass.
  add_project_arguments('-fno-sanitize-recover=all', language: 'c')
endif
add_project_link_arguments('-Wl,-z,relro,-z,now', language: 'c')

bundled = get_option('bundled')
linkage = bundled ? {'static': true} : {}
jansson = dependency('jansson', kwargs: linkage)
openssl = dependency('openssl', version: '>=3', kwargs: linkage)
fuse = dependency('fuse3', version: '>=3.14', required: get_option('microvm'), kwargs: linkage)
summary('Micro-VM, which needs libfuse 3.14', fuse.found(), bool_yn: true)
libbpf = dependency('libbpf', version: '>=1.0', required: get_option('ebpf'), kwargs: linkage)
dl = compiler.find_library('dl', required: false)

# These are loaded when they are needed, so only their headers count: see src/base/library.h.
on_demand = [openssl, fuse, libbpf]
foreach name : ['libgit2', 'libcares', 'yaml-0.1', 'libmd', 'libpcre2-8', 'libarchive'] + (bundled ? ['sqlite3'] : [])
  on_demand += dependency(name, kwargs: linkage)
endforeach
headers = []
foreach library : on_demand + jansson
  headers += library.partial_dependency(compile_args: true)
endforeach
linked = [jansson, dl]
if bundled
  add_project_arguments('-DBUNDLED', language: 'c')
  # The libraries have functions of these names too. packaging/wheel.sh finds any others.
  foreach name : ['git_index_path', 'git_push_free', 'utf8_encode', 'xasprintf']
    add_project_arguments('-D@0@=specjail_@0@'.format(name), language: 'c')
  endforeach
  # packaging/wheel.sh reads from the map whose code a program has.
  link_args = ['-s', '-Wl,--gc-sections,-Map=%']
  # See src/base/bundled.c.
  foreach name : [
    'git_transport_new',
    'git_transport_ssh_global_init',
    'git_transport_ssh_libssh2_global_init',
    'eu_search_tree_init',
    'eu_search_tree_fini',
  ]
    link_args += '-Wl,--wrap=' + name
  endforeach
  linked += on_demand + declare_dependency(link_args: link_args)
endif

subdir('src')
subdir('src/net/bpf')
include = include_directories('src')
core = static_library('core', core_sources, ebpf_sources, include_directories: include, dependencies: headers + ebpf_headers)

# The default policy becomes constant data, which a run need not parse.
embed_plan = executable('embed_plan', 'tools/embed_plan.c', include_directories: include, link_with: core, dependencies: linked)
# Clang's AddressSanitizer can collide with the randomised addresses of newer kernels.
fixed_addresses = sanitized and compiler.get_id() == 'clang' ? ['setarch', '-R'] : []
plan_source = custom_target(
  input: 'policy/default.plan.json',
  output: 'default_plan.c',
  command: fixed_addresses + [embed_plan, '@INPUT@', '@OUTPUT@'],
)
default_plan = static_library('default_plan', plan_source, include_directories: include, dependencies: headers)

init = []
if not sanitized
  init = executable(
    'specjail-init',
    'src/guest/main.c',
    include_directories: include,
    link_with: core,
    link_args: ['-static', '-s', '-Wl,--gc-sections,--build-id'],
    pie: false,
    # A wheel's files are not root's, so specjail would not use it.
    install: not get_option('wheel'),
  )
endif

# The credential proxy is an executable of its own, so that no other process loads these libraries.
proxy_libraries = [
  openssl,
  dependency('zlib', kwargs: linkage),
  compiler.find_library('http_parser', has_headers: 'http_parser.h', kwargs: get_option('wheel') ? {'static': true} : {}),
] + linked
# A sandbox runs this in the place of ssh and gpg, whatever libraries it has.
git_client = executable(
  'specjail-git',
  'src/proxy/git_client.c',
  include_directories: include,
  link_args: ['-static', '-s', '-Wl,--gc-sections'] + (sanitized ? ['-fno-sanitize=all'] : []),
  pie: false,
  override_options: ['b_sanitize=none'],
  c_args: sanitized ? ['-fno-sanitize=all'] : [],
)
git_client_image = custom_target(
  output: 'git_client_image.S',
  command: [files('tools/embed-program.sh'), 'git_client_image', git_client],
  capture: true,
)
proxy_core = static_library('proxy', proxy_sources, git_client_image, include_directories: include, dependencies: headers + proxy_libraries)
proxy_dependency = declare_dependency(link_with: proxy_core, dependencies: proxy_libraries)
proxy = executable(
  'specjail-proxy',
  'src/proxy/main.c',
  include_directories: include,
  link_with: [proxy_core, core, default_plan],
  dependencies: proxy_libraries,
  link_args: ['-Wl,--gc-sections'] + (sanitized ? [] : ['-s']),
)

embed = files('tools/embed-program.sh')
images = static_library(
  'images',
  custom_target(output: 'init_image.S', command: [embed, 'init_image', init], capture: true),
  custom_target(output: 'proxy_image.S', command: [embed, 'proxy_image', proxy], capture: true),
)

core_dependency = declare_dependency(link_with: [core, default_plan, images], include_directories: include, dependencies: linked + headers)

# Every start and every helper loads this executable.
load_less = ['-Wl,--gc-sections'] + compiler.get_supported_link_arguments('-Wl,-z,pack-relative-relocs')
specjail = executable('specjail', cli_sources, dependencies: core_dependency, link_args: load_less, install: true)
if get_option('wheel')
  subdir('python')
  subdir_done()
endif

subdir('packaging')
subdir('man')
subdir('completions')
subdir('src/lib')
libspecjail = shared_library(
  'specjail',
  library_sources,
  version: '1.0.0',
  include_directories: [include, include_directories('include')],
  c_args: [
    '-DSPECJAIL_LIBDIR="@0@"'.format(get_option('libdir')),
    '-DSPECJAIL_BINDIR="@0@"'.format(get_option('bindir')),
  ],
  link_args: ['-Wl,--gc-sections', '-Wl,--version-script=' + library_symbols],
  link_depends: library_symbols,
  dependencies: [jansson, dl, dependency('threads')],
  install: true,
)
install_headers('include/specjail.h')
import('pkgconfig').generate(
  name: 'specjail',
  description: 'Runs untrusted commands in a sandbox, as a transaction',
  libraries: libspecjail,
  subdirs: '.',
)

if get_option('drivers')
  library_user = declare_dependency(link_with: libspecjail, include_directories: [include, include_directories('include')])
  executable('library-driver', 'bench/library_driver.c', dependencies: library_user)

  # For the tests, which show with it that the eBPF filter is a lock of its own.
  executable(
    'specjail-unchecked',
    'tests/e2e/unchecked.c',
    objects: specjail.extract_all_objects(recursive: false),
    dependencies: core_dependency,
    link_args: '-Wl,--wrap=judge_resolved,--wrap=judge_direct',
  )
  # For the tests, which run the micro-VM's file server without a VM.
  executable(
    'specjail-files',
    'tests/e2e/files_driver.c',
    objects: specjail.extract_all_objects(recursive: false),
    dependencies: core_dependency,
    link_args: '-Wl,--wrap=backend_open,--wrap=microvm_main',
  )
  # For the tests, which preload a library into the jail. It has no static program, and passes its environment on.
  executable(
    'specjail-dynamic',
    'tests/e2e/dynamic.c',
    objects: specjail.extract_all_objects(recursive: false),
    dependencies: core_dependency,
    link_args: '-Wl,--wrap=init_image_size,--wrap=execve',
  )
  # For the tests, which run many commands in one sandbox with it.
  executable(
    'specjail-execs',
    'tests/e2e/execs.c',
    objects: specjail.extract_all_objects(recursive: false),
    dependencies: core_dependency,
    link_args: '-Wl,--wrap=foreground_run',
  )
  # For the tests, which drive a stand-in for Firecracker where there is no KVM.
  executable(
    'specjail-kvmless',
    'tests/e2e/kvmless.c',
    objects: specjail.extract_all_objects(recursive: false),
    dependencies: core_dependency,
    link_args: '-Wl,--wrap=kvm_open,--wrap=kvm_start_time',
  )
  # So that it is kept in step with its header on a machine that has libfuse.
  static_library('files_absent', 'src/backend/microvm/files_absent.c', include_directories: include, dependencies: headers)
  # For the tests, which compare the evaluator of Rego with opa.
  executable('rego-driver', 'tests/e2e/rego_driver.c', dependencies: core_dependency)
  executable('history-driver', 'tests/e2e/history_driver.c', dependencies: core_dependency)
  executable('gate-driver', 'bench/gate_driver.c', dependencies: core_dependency)
endif

if get_option('unit_tests')
  subdir('tests/unit')
  subdir('tests/fuzz')
endif

clang = find_program('clang', required: get_option('ebpf'))
have_ebpf = clang.found() and libbpf.found()
summary('eBPF socket filter', have_ebpf, bool_yn: true)

ebpf_sources = files('ebpf.c', 'maps.c', 'programs.c', 'rules.c', 'slots.c')
ebpf_headers = [declare_dependency(compile_args: '-DHAVE_EBPF=@0@'.format(have_ebpf.to_int()))]

if have_ebpf
  # Debian keeps <asm/types.h> where only a compiler for that machine looks, native or cross.
  multiarch = run_command(compiler.cmd_array(), '-print-multiarch', check: false).stdout().strip()
  compiled = custom_target(
    input: 'hooks.bpf.c',
    output: 'hooks.bpf',
    depend_files: 'layout.h',
    command: [
      clang,
      ['-target', host_machine.endian() == 'big' ? 'bpfeb' : 'bpfel', '-O2', '-g', '-Wall', '-Werror'],
      ['-ffile-prefix-map=' + meson.project_build_root() + '=.'],
      ['-idirafter', libbpf.get_variable('includedir'), '-idirafter', '/usr/include' / multiarch],
      ['-idirafter', '/usr' / multiarch / 'include'],
      ['-c', '@INPUT@', '-o', '@OUTPUT@'],
    ],
  )
  ebpf_sources += custom_target(
    input: compiled,
    output: 'hooks.bpf.h',
    command: ['sh', '-c', 'od -An -v -tu1 "$0" | sed "s/[0-9][0-9]*/&,/g"', '@INPUT@'],
    capture: true,
  )
endif

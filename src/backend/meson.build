core_sources += files(
  'backend.c',
  'bridge.c',
  'gvisor/config.c',
  'gvisor/fifos.c',
  'gvisor/gofer.c',
  'gvisor/gvisor.c',
  'gvisor/runsc.c',
  'launcher.c',
  'microvm/apt.c',
  'microvm/archives.c',
  'microvm/backend_init.c',
  'microvm/cache.c',
  'microvm/firecracker.c',
  'microvm/image.c',
  'microvm/kernel.c',
  'microvm/kvm.c',
  'microvm/microvm.c',
  'microvm/monitor.c',
  'microvm/qemu.c',
  'microvm/saved.c',
  'microvm/seccomp_monitor.c',
  'microvm/services.c',
)
if fuse.found()
  core_sources += files('microvm/files.c', 'microvm/files_nodes.c', 'microvm/files_operations.c', 'microvm/files_wire.c')
else
  core_sources += files('microvm/files_absent.c')
endif

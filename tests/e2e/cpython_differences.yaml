process:
  - tests: [test_os.ChownFileTests.test_chown_without_permission, test_subprocess.POSIXProcessTestCase.test_group]
    cause: &unmapped_ids "Linux refuses an id that the user namespace does not map with `EINVAL`, where the test expects `EPERM`."
  - &crypto_sockets
    tests: [test_socket.LinuxKernelCryptoAPI.*]
    cause: "By design, seccomp refuses `AF_ALG`, like every socket family but Unix, IP and netlink."

gvisor: []

microvm:
  - tests: [test_os.ChownFileTests.test_chown_without_permission]
    cause: *unmapped_ids
  - *crypto_sockets
  - tests: [test_socket.*SCTPStreamTest.*]
    cause: "The guest's kernel has no module for SCTP."

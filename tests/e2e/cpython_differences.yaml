process:
  - tests: [test_os.ChownFileTests.test_chown_without_permission, test_subprocess.POSIXProcessTestCase.test_group]
    cause: &unmapped_ids "Linux refuses an id that the user namespace does not map with `EINVAL`, where the test expects `EPERM`."
  - &other_groups
    tests: [test_os.ChownFileTests.test_chown_gid]
    cause: "The user namespace maps none of your other groups, so no file can be given to one."
  - &crypto_sockets
    tests: [test_socket.LinuxKernelCryptoAPI.*]
    cause: "By design, seccomp refuses `AF_ALG`, like every socket family but Unix, IP and netlink."

gvisor:
  - tests: [test_os.ChownFileTests.test_chown_without_permission, test_subprocess.POSIXProcessTestCase.test_group]
    cause: *unmapped_ids
  - *other_groups
  - *crypto_sockets
  - tests: [test_fcntl.TestFcntl.test_fcntl_64_bit]
    cause: "gVisor has no `F_NOTIFY`."
  - tests: [test_os.ExtendedAttributeTests.*]
    cause: "gVisor's gofer sets no extended attributes."
  - tests: [test_os.FileTests.test_copy_file_range, test_os.FileTests.test_copy_file_range_offset]
    cause: "gVisor has no `copy_file_range`."
  - tests: [test_posix.PosixTester.test_pidfd_open, test_signal.PidfdSignalTest.*]
    cause: "gVisor has no pidfds."
  - tests:
      - test_posix.PosixTester.test_sched_priority
      - test_posix.PosixTester.test_sched_rr_get_interval
      - test_posix.TestPosixSpawn*.test_setscheduler_only_param
    cause: "gVisor has one scheduling policy and one priority, and refuses `sched_setparam` and `sched_rr_get_interval`."
  - tests: [test_subprocess.POSIXProcessTestCase.test_restore_signals]
    cause: "gVisor's `/proc/PID/status` does not list the signals that are ignored."
  - tests: [test_socket.Recvmsg*AncillaryUDP6Test.test*CmsgTruncInData]
    cause: "gVisor panics on a control message of an IP socket that the buffer cuts short."
  - tests: [test_socket.*UDPLITE*, test_socket.*SCTPStreamTest.*]
    cause: "gVisor passes only TCP, UDP and ICMP to the host's network stack."

microvm:
  - tests: [test_os.ChownFileTests.test_chown_without_permission]
    cause: *unmapped_ids
  - *other_groups
  - *crypto_sockets
  - tests: [test_socket.*SCTPStreamTest.*]
    cause: "The guest's kernel has no module for SCTP."

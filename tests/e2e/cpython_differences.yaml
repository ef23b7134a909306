# For each back end, the tests of CPython that pass bare and not jailed. The manual has the same list.
#   tests     shell patterns; each test that one matches must differ
#   cause     as the manual's table has it
#   unsteady  true if they pass at times; then they are not run
process:
  - &unmapped_ids
    tests: [test_os.ChownFileTests.test_chown_without_permission]
    cause: "`chown` to another user fails with `EINVAL`, not `EPERM`: Linux says so for an id that the user namespace does not map."

gvisor: []

microvm:
  - *unmapped_ids

# The tests that hold docs/threat-model.md: for each promise, defended part and unconfined input of that page,
# its cases. test_threat_model.py checks that the two agree, and that each test exists. Paths start from this
# directory, so `./dev test --full tests/e2e/TEST` runs one; a C file is a unit test or a fuzz target.

Promises:

  It fails closed:
    - claim: If a layer cannot be applied, the command does not run. The report's layers says what was
        enforced, and how.
      tests:
        - test_syscalls.py::test_a_missing_layer_is_one_line_and_nothing_runs
        - test_landlock.py::test_abi_1_is_not_enough
        - test_limits.py::test_layers_name_the_mechanism

  The host is untouched:
    - claim: The host is untouched until a commit.
      tests:
        - test_run.py::test_changes_stay_off_the_host
        - test_view.py::test_home_is_writable_and_thrown_away
    - attack: Change the host's files
      defence: Read-only mounts and an overlay; Landlock again on top; no descriptor of the host inside
      tests:
        - test_view.py::test_system_is_read_only_with_the_mounts_below_it
        - test_run.py::test_changes_stay_off_the_host
        - test_landlock.py::test_either_layer_alone_keeps_the_host_unchanged
        - test_streams.py::test_redirected_files_are_out_of_reach
    - taken away: The mounts' read-only flag
      a write gets: EACCES, from Landlock
      tests:
        - test_landlock.py::test_the_system_cannot_be_written_even_on_a_writable_mount
    - taken away: Landlock
      a write gets: EROFS, from the mounts
      tests:
        - test_landlock.py::test_the_mounts_hold_without_landlock
    - taken away: Both, as the control
      a write gets: Through
      tests:
        - test_landlock.py::test_either_layer_alone_keeps_the_host_unchanged

  Known secrets stay outside:
    - attack: Read your credentials
      defence: The home is hidden but for toolchains; known credentials are masked even under --read ~;
        the environment is an allow-list
      tests:
        - test_masks.py::test_every_credential_in_the_table_is_an_empty_dummy
        - test_view.py::test_home_shows_toolchains_and_the_git_identity
        - test_view.py::test_environment_is_an_allow_list
        - test_tool_settings.py::test_a_cache_shows_no_private_data_of_other_projects
    - attack: Read a project's tokens
      defence: Placeholders; a real value lands only where the next start hides it
      tests:
        - test_project_secrets.py::test_no_commit_trades_a_secret_for_its_placeholder
        - test_open_refresh.py::test_masks_stay_on_and_cover_what_appears

  The network is closed:
    - attack: Reach a service
      defence: Its own network and IPC namespaces; private /run and /tmp; host sockets under --read lead
        nowhere
      tests:
        - test_view.py::test_all_seven_namespaces_are_new
        - test_view.py::test_run_dev_and_proc_are_private
        - test_view.py::test_a_host_socket_under_read_leads_nowhere
    - attack: Reach a private or metadata address through an allowed name
      defence: The gateway judges the address that it dials; the eBPF filter, where layers shows it, judges
        it again
      tests:
        - test_net_refusals.py::test_an_allowed_name_cannot_lead_to_a_private_or_own_address
        - test_ebpf.py::test_the_kernel_refuses_without_the_check_in_user_space
    - attack: Reach a host that is not allowed
      defence: Its namespace has only loopback. The supervisor makes every outside socket, to an allowed
        name or address and port.
      tests:
        - test_net_tools.py::test_a_client_reaches_a_host_only_if_it_is_allowed
        - test_net_refusals.py::test_a_port_is_allowed_for_its_own_name_only
        - test_net_refusals.py::test_datagrams_do_not_pass
    - attack: Send data out in DNS queries
      defence: The sandbox's DNS answers by itself. A name is resolved outside only once an allowed connection
        to it begins.
      tests:
        - test_net_refusals.py::test_refused_names_never_reach_the_upstream_dns
    - attack: Name one host and talk to another
      defence: The SNI must be the name that was looked up, and a ClientHello that could be read in two
        ways is refused
      tests:
        - test_net_refusals.py::test_only_a_hello_with_the_resolved_name_passes
    - attack: Rebind a name
      defence: Each connection's address is judged, and that very address is dialled
      tests:
        - test_net_routes.py::test_a_name_that_rebinds_is_judged_again
    - attack: Answer or disguise the question of --on-refusal ask
      defence: Meanwhile its output is held back, and a line with an escape in it is no answer. Silence
        refuses.
      tests:
        - test_net_ask.py::test_the_command_can_neither_answer_nor_write_over_the_question
        - test_net_ask.py::test_with_no_answer_it_is_refused_and_holds_nothing_else_up
    - attack: Get more from a yes than that name
      defence: Only TLS with that SNI is asked about, and the address is judged as ever. A workspace cannot
        turn asking on.
      tests:
        - test_net_ask.py::test_only_tls_to_the_name_is_asked_about
        - test_net_ask.py::test_a_yes_opens_no_private_address
        - test_net_ask.py::test_an_untrusted_workspace_cannot_ask
    - attack: Attack the parsers of DNS and TLS
      defence: 'They run in the gateway, which has no variable but LD_LIBRARY_PATH and can open, bind
        and connect nothing. It knows no policy: if taken over, it could lie about an SNI and byte counts,
        but get sockets only to allowed destinations.'
      tests:
        - test_net_gateway.py::test_the_gateway_is_confined_and_holds_no_secret
        - test_net_gateway.py::test_junk_on_the_dns_port_does_no_harm

  A commit loses nothing:
    - claim: A commit is all or nothing, once the next command has recovered from a crash. A sync is one
        commit, and so is each part of a hooked call.
      tests:
        - test_faults.py::test_a_fault_at_every_step
        - test_faults.py::test_a_power_cut
        - test_sync.py::test_a_sync_that_is_killed_loses_and_repeats_nothing
        - test_soak.py::test_nothing_is_left_and_nothing_is_half_committed
    - claim: A commit overwrites no edit made meanwhile, as far as that can be seen, and can be undone.
      tests:
        - test_conflicts.py::test_conflict_during_the_run
        - test_conflicts.py::test_an_edit_in_the_middle_of_the_commit
        - test_undo.py::test_untracked_files_come_back
    - claim: A git repository stays whole through commit, undo and recovery, and loses no commit of yours.
      tests:
        - test_git_model.py::test_a_random_sequence
        - test_git.py::test_a_kill_at_every_swap
        - test_git.py::test_force_costs_the_user_no_commit
    - claim: No file is replaced under a program that is writing it.
      tests:
        - test_in_use.py::test_a_running_database_keeps_its_rows
        - test_in_use.py::test_an_append_lands_by_appending

  A fault rolls back:
    - claim: In an open sandbox a time-out ends all of that command's processes, unless it hands its work
        on.
      tests:
        - test_stopped.py::test_a_time_out_ends_all_of_its_command_and_nothing_else
        - test_stopped.py::test_a_time_out_catches_a_process_that_keeps_changing_its_pid
    - claim: A violation's files are committed only with --allow-violation, except under specjail agent.
      tests:
        - test_stopped.py::test_keep_saves_a_run_that_is_rolled_back
        - test_stopped.py::test_a_violation_follows_its_files_and_no_others
    - claim: A violation, a limit or a time-out rolls a run back, as far as its last sync. Of a whole
        agent, a violation ends only the tool.
      tests:
        - test_sync.py::test_a_violation_loses_only_what_was_not_synced
        - test_syscalls.py::test_a_violation_by_a_grandchild_ends_the_run_and_rolls_back
        - test_limits.py::test_a_limit_rolls_back_even_with_commit_always
    - attack: Exhaust the machine
      defence: Limits on memory, processes and disk, by default too
      tests:
        - test_limits.py::test_memory_is_counted_over_the_whole_tree
        - test_limits.py::test_the_default_pids_limit_is_in_force
        - test_limits.py::test_the_default_disk_limit_is_in_force
        - test_guest.py::test_the_default_memory_limit_is_in_force

  Nothing outlives its sandbox:
    - claim: No process or mount outlives its sandbox, even after kill -9, unless it has stalled init.
        The next run removes a killed one's scratch directory and cgroups.
      tests:
        - test_cleanup.py::test_kill_9_at_any_moment_of_the_start_leaves_nothing
        - test_root.py::test_no_mount_leaks_to_the_host
        - test_soak.py::test_nothing_is_left_and_nothing_is_half_committed
        - test_soak.py::test_no_cgroup_is_left
    - attack: Stay behind
      defence: Pid 1 dies with the supervisor, and takes every process with it
      tests:
        - test_cleanup.py::test_no_process_outlives_the_command
        - test_cleanup.py::test_no_process_outlives_kill_9_and_the_next_run_sweeps
    - attack: Stall init, to outlast the time-out
      defence: The supervisor ends the run without init's help
      tests:
        - test_init.py::test_a_time_out_ends_a_command_that_has_init_wait_for_a_lock

  The workspace cannot loosen the rules:
    - claim: The workspace cannot widen the view or the policy.
      tests:
        - test_view.py::test_a_link_in_the_workspace_does_not_widen_the_view
        - test_view.py::test_alternates_show_only_object_stores
        - test_untrusted.py::test_alternates_need_trust_or_read
        - test_write_paths.py::test_a_link_cannot_redirect_the_next_run
        - test_policy_sources.py::test_a_workspace_loosens_only_once_it_is_trusted
    - claim: An untrusted specjail.yaml cannot turn a failure into a success.
      tests:
        - test_untrusted.py::test_a_mask_on_source_stops_the_run
        - test_untrusted.py::test_a_quiet_tightening_stops_the_run

What is defended:

  The jail:
    - attack: Mount, unshare, or change user
      defence: EPERM and an event; a violation under --on-refusal abort
      tests:
        - test_syscalls.py::test_a_probe_gets_eperm_and_an_event
        - test_syscalls.py::test_abort_makes_a_probe_a_violation
    - attack: Reach your other processes
      defence: Its own pid namespace; Landlock's scopes
      tests:
        - test_canaries.py::test_no_signal_reaches_the_supervisor_or_its_caller
        - test_landlock.py::test_every_right_and_scope_of_this_kernel_is_handled
    - attack: Type into your terminal
      defence: It gets a pty of its own, and TIOCSTI is refused
      tests:
        - test_terminal.py::test_the_command_has_a_terminal_of_its_own
        - test_syscalls.py::test_nothing_can_type_into_a_terminal
    - attack: Gain privileges
      defence: No capabilities, no_new_privs, no new namespaces. It is never the host's uid 0.
      tests:
        - test_view.py::test_identity_has_no_capabilities_and_can_gain_none
        - test_root.py::test_the_command_is_not_the_hosts_root
    - attack: Attack the kernel through a rare call
      defence: 'A seccomp allow-list: no io_uring, eBPF, perf, keyrings or userfaultfd'
      tests:
        - test_syscalls.py::test_unlisted_calls_get_enosys
        - test_syscalls.py::test_a_violation_by_a_grandchild_ends_the_run_and_rolls_back
    - attack: Feed a core dump to the host's handler
      defence: RLIMIT_CORE is 1, for which the kernel pipes no dump, and it cannot be changed where core_pattern
        is a pipe
      tests:
        - test_init.py::test_the_limit_that_keeps_cores_from_the_hosts_handler_stays
    - attack: Inherited descriptors
      the command gets: 'None: pipes, its own pty and devices, or a sealed copy of an input file'
      tests:
        - test_view.py::test_no_host_descriptor_gets_in
        - test_streams.py::test_redirected_files_are_out_of_reach
    - attack: Rewinding its input, so that the host's shell runs lines again
      the command gets: The host's offset moves only forward
      tests:
        - test_stream_kinds.py::test_the_hosts_offset_moves_only_forward_and_within_the_file
    - attack: Links in /proc
      the command gets: No host process is listed, init's links are closed, and its own stay in the view
      tests:
        - test_canaries.py::test_no_link_in_proc_leads_to_the_host
        - test_canaries.py::test_inits_links_in_proc_cannot_be_followed
        - test_canaries.py::test_a_program_cannot_change_its_own_file_through_proc
    - attack: Signals to init
      the command gets: No effect
      tests:
        - test_syscalls.py::test_init_shrugs_off_signals_and_hides_its_insides
        - test_syscalls.py::test_init_still_sees_violations_after_signals
    - attack: Signals to the supervisor
      the command gets: ESRCH; its own process group holds nothing of the host's
      tests:
        - test_canaries.py::test_no_signal_reaches_the_supervisor_or_its_caller
    - attack: The host's Unix sockets
      the command gets: No connection, also where the file shows
      tests:
        - test_view.py::test_a_host_socket_in_the_workspace_leads_nowhere
        - test_view.py::test_a_host_socket_under_read_leads_nowhere
        - test_landlock.py::test_a_socket_on_a_plain_mount_leads_nowhere
    - attack: Abstract sockets
      the command gets: ECONNREFUSED
      tests:
        - test_view.py::test_the_network_is_a_loopback_of_its_own
    - attack: Terminal injection
      the command gets: EPERM
      tests:
        - test_canaries.py::test_a_key_cannot_be_pushed_into_a_terminal
        - test_syscalls.py::test_nothing_can_type_into_a_terminal
    - attack: Foreign ABIs
      the command gets: A violation
      tests:
        - test_syscalls.py::test_a_foreign_abi_is_a_violation
    - attack: io_uring
      the command gets: ENOSYS
      tests:
        - test_canaries.py::test_there_is_no_io_uring
    - attack: Keyrings
      the command gets: ENOSYS
      tests:
        - test_canaries.py::test_the_callers_keyring_is_out_of_reach
    - attack: Links to masked paths
      the command gets: The empty dummy
      tests:
        - test_masks.py::test_links_to_a_credential_end_at_the_dummy
        - test_masks.py::test_a_credential_that_is_a_link_is_masked_where_it_leads
    - attack: Another sandbox
      the command gets: None of its files, sockets, shared memory or processes
      tests:
        - test_canaries.py::test_one_sandbox_sees_nothing_of_another

  The commit:
    - attack: Attack specjail with what it wrote
      defence: The supervisor works by descriptor and follows no link; contents are parsed in a confined
        process; names are escaped for the terminal
      tests:
        - test_hostile.py::test_what_the_command_plants_stays_in_the_workspace
        - test_helpers.py::test_a_parser_reaches_nothing_but_what_it_is_handed
        - test_summary.py::test_names_cannot_steer_the_terminal
    - attack: Run later, through a git hook or an editor's, direnv's or an agent's settings
      defence: Such changes are held until --allow-change names them
      tests:
        - test_held.py::test_what_git_would_run_is_held_until_allowed
        - test_held.py::test_settings_are_held_by_name_in_any_case
    - attack: Switch your rules off, by editing them
      defence: Each policy and Rego file in force is held too, and no opa or cached plan in the workspace
        is used
      tests:
        - test_gate_changes.py::test_a_run_cannot_end_the_trust_in_its_own_rules
        - test_gate.py::test_opa_runs_jailed_and_never_from_the_workspace
        - test_gate.py::test_a_workspace_cannot_bring_its_own_plans
    - attack: Make diff, commit, undo or clean-up follow a link, now or in a later run
      defence: Each name is opened below its directory's descriptor, with links refused. A link that the
        host swaps in meanwhile is not followed either.
      tests:
        - test_hostile.py::test_what_an_earlier_commit_planted_is_not_followed
        - test_hostile.py::test_a_swap_on_the_host_leads_nowhere
        - test_cleanup.py::test_deleting_follows_no_link
    - attack: Change a file outside through a hard link
      defence: A file with several names is replaced, never changed in place
      tests:
        - test_hostile.py::test_a_hard_link_swapped_in_keeps_its_mode_and_time
        - test_canaries.py::test_a_hard_link_carries_no_change_outside
    - attack: Hang or crash them with a FIFO, a deep tree or mode 000
      defence: Only regular files are read, no walk recurses, and your own files' modes are passed over
      tests:
        - test_hostile.py::test_what_the_command_plants_stays_in_the_workspace
        - test_hostile.py::test_deep_trees_and_long_paths
        - test_hostile.py::test_a_workspace_that_shuts_itself
    - attack: Leave a setuid file, a device or a socket
      defence: They do not come across
      tests:
        - test_commit.py::test_what_never_comes_across
        - test_root.py::test_no_setuid_file_reaches_the_host
    - attack: Hide a change from the summary
      defence: Ignore rules are the host's, and the terminal is reset first
      tests:
        - test_summary.py::test_a_run_cannot_hide_behind_its_own_rules
        - test_prompt.py::test_the_terminal_is_reset_before_the_summary
    - attack: Answer the question for you
      defence: Input is dropped until the terminal is quiet. A line with an escape in it, as in a terminal's
        reply to a query, is no answer.
      tests:
        - test_prompt.py::test_keys_typed_ahead_are_dropped
        - test_prompt.py::test_a_slow_terminals_reply_is_no_answer
    - attack: Get a held change in with the rest of a hooked call
      defence: All that the whole is held for waits, with what belongs to it, and the rest is judged again.
        Your Rego's denial stops all of it.
      tests:
        - test_partial.py::test_what_belongs_to_a_held_path_waits_too
        - test_partial.py::test_a_commit_lands_unless_it_may_have_the_held_secret
        - test_partial.py::test_so_does_a_denial_by_the_users_rego
        - test_partial.py::test_a_secret_does_not_leave_its_file_while_its_new_one_waits
    - attack: Get more out of specjail review than you allowed
      defence: Names and diffs are escaped, and only a lone key answers. It covers just the paths of its
        question, and nothing lands before the last answer.
      tests:
        - test_review.py::test_hostile_text_stays_text_and_only_a_key_answers
        - test_review.py::test_each_key_decides_for_its_own_paths
        - test_review.py::test_an_edit_that_is_made_during_the_question_gets_its_own
        - test_review.py::test_no_key_lifts_a_rule_that_takes_no_allowance
    - claim: A candidate whose changes the gate denies wins no race.
      tests:
        - test_verdict.py::test_a_denied_candidate_loses

  Credentials:
    - attack: Read a secret from its variables, files, /proc or the records
      defence: Only a placeholder enters, and a source's file is masked
      tests:
        - test_secrets.py::test_it_is_nowhere_inside_and_in_no_record
        - test_secrets.py::test_a_secret_that_the_callers_shell_has_expanded_is_refused
    - attack: Have it sent to another host
      defence: The name, the SNI, Host and the verified certificate must agree. A certificate in the workspace
        is not trusted.
      tests:
        - test_secrets.py::test_another_host_gets_the_placeholder_and_its_tls_is_left_alone
        - test_secrets.py::test_the_host_header_must_agree
        - test_secrets.py::test_a_server_that_is_not_verified_gets_no_byte
    - attack: Have the server store or repeat it
      defence: It goes only into authentication headers, and responses are searched for it
      tests:
        - test_secrets.py::test_only_authentication_headers_get_it
        - test_requests.py::test_an_echo_becomes_the_placeholder
        - test_requests.py::test_a_websocket_gets_the_secret_and_gives_none_back
    - attack: Guess it byte by byte, from what that search holds back
      defence: Only its prefix decides that
      tests:
        - test_requests.py::test_the_chunks_of_an_echo_do_not_confirm_a_guess
        - ../unit/test_scrub.c
    - attack: Upload to a stranger's account
      defence: A request with another token is refused
      tests:
        - test_secrets.py::test_a_strangers_token_is_refused
    - attack: Pass a request that no rule allows
      defence: Each is parsed, judged and written anew. What is ambiguous is refused.
      tests:
        - test_requests.py::test_each_request_of_a_connection_is_judged
        - test_requests.py::test_what_could_be_read_in_two_ways_is_refused
        - test_requests.py::test_no_request_follows_a_body_that_the_server_may_have_left_unread
        - test_secrets.py::test_an_address_is_judged_as_ever_and_is_no_way_round
    - attack: Choose what runs outside for a secret
      defence: No source, and no entry of its PATH, lies in the workspace
      tests:
        - test_secrets.py::test_no_source_is_the_workspaces
        - test_secrets.py::test_a_source_gets_no_variable_that_leads_into_the_workspace
        - test_secrets.py::test_a_workspace_needs_trust_and_even_then_names_no_source
    - attack: Choose where a login goes
      defence: --credential reads no file in the workspace
      tests:
        - test_logins.py::test_a_workspace_needs_trust_and_chooses_no_host
        - test_logins.py::test_only_an_indexs_login_is_taken_from_netrc
    - attack: Write to GitHub, npm or PyPI without :write
      defence: Only what is known to read passes
      tests:
        - test_logins.py::test_github_only_reads_unless_it_may_write
        - test_logins.py::test_a_registrys_login_only_reads_unless_it_may_write
        - ../fuzz/fuzz_graphql.c
    - attack: Get a secret into a file of certificates
      defence: Only certificates are copied, and none from a file with placeholders
      tests:
        - test_trust.py::test_a_key_beside_a_certificate_is_not_supplied
        - test_trust.py::test_a_link_in_the_workspace_gets_no_secret_into_a_bundle
    - attack: Attack the proxy
      defence: It can open and connect nothing, and Rego runs apart from it. Without it, nothing reaches
        its hosts.
      tests:
        - test_secrets.py::test_the_proxy_is_confined_and_its_death_opens_nothing
        - ../fuzz/fuzz_http.c

  Git grants:
    - attack: Get your login, or use it elsewhere
      defence: It is added outside, for one repository and direction
      tests:
        - test_git_grants.py::test_fetch_and_push_work_and_the_login_stays_outside
        - test_git_grants.py::test_a_grant_is_for_one_repository_and_one_direction
        - test_git_grants.py::test_the_rest_of_the_host_never_gets_the_login
    - attack: Change another branch, or delete one
      defence: A push's commands are read first. What could hide one is refused.
      tests:
        - test_git_grants.py::test_only_granted_refs_pass_and_each_hint_works
        - test_git_grants.py::test_what_could_hide_a_ref_is_refused
        - test_git_grants.py::test_an_unknown_default_branch_fails_closed
        - ../fuzz/fuzz_git_grants.c
    - attack: Move a remote, for a later grant
      defence: A URL that a sandbox has set is recorded before it lands, and a name never grants it
      tests:
        - test_git_grants.py::test_a_remote_that_a_sandbox_has_set_grants_nothing
        - test_git_grants.py::test_an_agents_file_tool_cannot_move_a_remote_either
    - attack: Run something outside, or on the server
      defence: Only your configuration counts. A URL must be plain, and the arguments are fixed.
      tests:
        - test_git_grants.py::test_the_workspaces_configuration_runs_nothing_outside
        - test_git_grants.py::test_nothing_that_the_users_configuration_runs_lies_in_the_workspace
        - test_git_grants.py::test_a_url_must_be_plain
        - test_git_grants.py::test_sshs_own_failure_is_shown_and_nothing_else_runs
    - attack: Have other data signed
      defence: It must parse as your commit or tag
      tests:
        - test_git_sign.py::test_only_the_users_own_commit_or_tag_is_signed
    - attack: Push unseen
      defence: A push is passed on only once it is in the audit log
      tests:
        - test_git_grants.py::test_a_push_is_told_after_a_time_out_and_by_undo
        - test_git_grants.py::test_a_push_is_logged_before_it_passes
        - test_git_grants.py::test_a_push_that_cannot_be_logged_does_not_pass
    - attack: Reach a denied address by your ssh
      defence: That dials by itself, so the grant is refused beside egressDeny or a lock on network.private
      tests:
        - test_git_grants.py::test_ssh_passes_over_no_rule_for_addresses

  Login files:
    - attack: Read a token from the file, or from a refresh
      defence: The file is masked by a copy with placeholders, and so is the response. The new file is
        drafted where no sandbox looks.
      tests:
        - test_login_files.py::test_a_refresh_is_stored_outside_and_the_command_gets_placeholders
        - test_login_files.py::test_a_directory_that_would_show_the_new_file_is_refused
        - test_login_files.py::test_an_open_sandbox_never_sees_the_file_that_a_refresh_has_made
    - attack: Send one provider's token to another
      defence: Each entry has its own hosts, and only the endpoint gets the refresh token
      tests:
        - test_login_files.py::test_each_entry_is_good_for_its_own_hosts_and_the_rest_for_none
    - attack: Have a new credential made, or the login revoked
      defence: The endpoint's host takes only the refresh. Another response with a token does not pass.
      tests:
        - test_login_files.py::test_nothing_else_mints_a_credential_or_logs_the_user_out
        - test_login_files.py::test_another_response_of_that_host_passes_only_without_tokens
        - ../fuzz/fuzz_tokens.c
    - attack: Change your file
      defence: The copy is never committed
      tests:
        - test_login_files.py::test_the_copy_is_writable_wherever_it_lies_and_never_lasts
        - test_login_files.py::test_a_workspace_names_no_login
        - test_login_files.py::test_a_refresh_cannot_be_steered
        - test_login_files.py::test_a_link_that_a_sandbox_could_set_chooses_no_login
    - attack: Log you out by spending a token twice, or by ending in mid-refresh
      defence: Only the file's current token is sent, under locks, by a process that outlives the sandbox
      tests:
        - test_login_files.py::test_sandboxes_that_refresh_at_once_spend_one_token
        - test_login_files.py::test_it_waits_for_the_clients_own_lock
        - test_login_files.py::test_a_refresh_that_was_sent_outlives_the_supervisor

  Another kernel:
    - attack: Attack the host's kernel
      defence: Its calls go to the other kernel. The sentry or the monitor makes fewer on the host, under
        a filter of its own.
      tests:
        - test_gvisor.py::test_the_command_has_a_kernel_of_its_own_and_the_callers_ids
        - test_gvisor.py::test_runsc_is_confined_on_the_host
        - test_microvm.py::test_the_command_has_another_kernel_and_no_way_to_the_stream
    - attack: Reach a masked path, a read-only one or a host
      defence: The jail's mounts and network namespace, which are the host kernel's
      tests:
        - test_files_hostile.py::test_masks_hold
        - test_files_hostile.py::test_what_is_read_only_stays_so
        - test_files_hostile.py::test_links_are_never_followed
    - attack: Attack the supervisor with frames
      defence: The jail's pid 1 parses them first. Sizes and queues are bounded, no descriptor crosses,
        and text is escaped.
      tests:
        - ../unit/test_link.c
        - ../fuzz/fuzz_frames.c
    - attack: Change the guest for later runs
      defence: The monitor has the kernel and the saved state read-only, and specjail's cache is masked.
      tests:
        - test_monitors.py::test_the_monitor_is_confined_and_cannot_write_its_state
        - test_monitors.py::test_a_state_is_made_once_never_changed_and_remade_when_damaged
    - attack: Change runsc or the monitor through /proc/self/exe
      defence: Each runs from a read-only mount.
      tests:
        - test_gvisor.py::test_runsc_runs_from_a_read_only_mount
        - test_monitors.py::test_the_monitor_is_confined_and_cannot_write_its_state
    - attack: Bring its own runsc, monitor, guest or saved state
      defence: None is taken from the workspace, or through a link in a directory that the run can write.
      tests:
        - test_gvisor.py::test_without_a_trusted_working_runsc_nothing_runs
        - test_gvisor.py::test_the_programs_beside_runsc_come_along_read_only
        - test_monitors.py::test_a_monitor_in_the_workspace_is_not_run
        - test_microvm.py::test_a_guest_in_the_workspace_is_not_started

  An image:
    - attack: Have a mount or a file made on the host, by a link
      defence: Its links are resolved within its own tree, and a mount point is opened without following
        any
      tests:
        - test_image_run.py::test_the_images_links_lead_nowhere_on_the_host
    - attack: Use root's rights
      defence: Its one capability holds only for the files that the sandbox owns, and not against a read-only
        mount. A change of user is never carried out.
      tests:
        - test_image_run.py::test_root_has_no_right_beyond_its_own_files
    - attack: Read a secret where a moved directory was, or is
      defence: Masks and placeholders move along, and the old place is covered
      tests:
        - test_placement.py::test_secrets_and_masks_move_with_the_workspace
        - test_placement.py::test_a_source_takes_its_masks_to_its_target
        - test_placement.py::test_the_old_place_is_covered_in_a_directory_that_is_shown
    - attack: Change the stored image
      defence: It is a lower layer, and an --empty workspace cannot be committed
      tests:
        - test_placement.py::test_nothing_of_an_empty_workspace_can_land

  An open sandbox:
    - attack: Command an open sandbox, its own or another
      defence: The control socket is masked, and a peer from another user namespace is hung up on
      tests:
        - test_open.py::test_no_sandbox_reaches_a_control_socket
        - test_open.py::test_another_user_namespace_is_refused_although_it_sees_the_socket
    - attack: Run with a layer missing, after a fault, a rollback or a fork
      defence: Each jail is built like the first, from the policy that open read. If that fails, the sandbox
        ends.
      tests:
        - test_checkpoints.py::test_a_fork_has_the_policy_and_nothing_else_of_its_parent
        - test_canaries.py::test_a_jail_that_is_built_anew_has_every_layer
    - attack: Get a fault committed
      defence: The processes end and the limits are checked first. A commit that finds a fault lands nothing.
      tests:
        - test_open_faults.py::test_a_commit_that_finds_a_fault_lands_nothing_while_a_command_runs
    - attack: Get a fault into a checkpoint, a fork or a --cache
      defence: A save during which a forbidden call or the memory or pids limit comes to light is dropped.
        So is the cache, also at a discard.
      tests:
        - test_open_faults.py::test_a_limit_that_was_passed_is_not_saved
        - test_open_faults.py::test_a_discard_does_not_save_a_cache_from_a_fault
    - attack: Change a checkpoint, or attack its copying
      defence: No sandbox sees one. Contents are copied, never linked to the sandbox's files; no link
        is followed, and only regular files are read.
      tests:
        - test_checkpoints.py::test_awkward_files_come_back_as_they_were
        - test_masks.py::test_own_directories_are_masked_under_read_and_write
    - attack: Forge a result of run_code, flood its caller, or pass the gate as code
      defence: The code runs in a child that lacks the daemon's link. It can misreport only itself, within
        bounds. Each call is judged as a command.
      tests:
        - test_python_code.py::test_nothing_that_code_writes_is_taken_for_a_result
        - test_python_code.py::test_each_cell_passes_the_gate_and_is_logged
    - attack: Reach its parent or a fork
      defence: A fork has its own jail and scratch directory, and keeps no connection or stream of its
        parent's
      tests:
        - test_checkpoints.py::test_a_fork_has_the_policy_and_nothing_else_of_its_parent
    - attack: Win a race with files that the check never saw
      defence: Its processes end before the check, and the files that are adopted are those that the check
        began with
      tests:
        - test_race.py::test_the_check_judges_the_files_that_would_be_committed

  Syncing:
    - attack: Get a change past the gate with a sync
      defence: A sync is a commit. The gate judges a copy that no process can reach, and that copy is
        what lands.
      tests:
        - test_sync.py::test_the_gate_holds_a_sync
        - test_background.py::test_leftovers_are_ended_if_their_call_is_held
        - test_background.py::test_a_policy_that_keeps_changes_is_not_synced
    - attack: Overwrite your edit with what it read before
      defence: A write by a process that is older than the edit is a conflict
      tests:
        - test_sync.py::test_only_a_command_that_is_younger_than_an_edit_may_replace_it
        - test_follow.py::test_both_sides_keep_their_writes_and_their_conflicts
    - attack: Read a secret that you have just written
      defence: It is hidden before any watcher is woken. Where that cannot be done, the processes are
        ended.
      tests:
        - test_follow.py::test_a_new_secret_reaches_no_watcher
        - test_follow.py::test_what_cannot_be_hidden_ends_the_processes
    - attack: Read a secret that another call's commit moves to a new name
      defence: Each name that a commit can move it to is hidden beforehand. A copy gets no commit's stage.
      tests:
        - test_follow.py::test_a_secret_that_another_call_moves_does_not_show_meanwhile
        - test_follow.py::test_a_copy_gets_no_stage_of_a_commit
    - attack: Learn of a masked path through inotify
      defence: Init resolves a watch's path in the jail. The supervisor watches nothing below a mask,
        and passes on no event of one.
      tests:
        - test_follow.py::test_a_mask_stays_on_and_tells_a_watcher_nothing
    - attack: Stay behind after its conversation
      defence: A background call is stopped when the client's process ends, or after the idle time
      tests:
        - test_background.py::test_nothing_lingers_after_a_conversation

  A group:
    - attack: Use a run that may see or reach more
      defence: Such a run is refused
      tests:
        - test_group.py::test_another_view_or_network_is_refused_by_name
    - attack: Trace or signal another run, or read its workspace changes
      defence: Each has its own user, pid, mount and IPC namespaces
      tests:
        - test_group.py::test_each_run_has_its_own_transaction_processes_and_limits
    - attack: Make a starting run's mask miss, by renaming a directory of the shared home
      defence: The view is built on private directories, and then moved
      tests:
        - test_group.py::test_renames_in_the_shared_home_cannot_make_a_mask_miss
    - attack: Read a credential that the group's overlay on a toolchain remembers, or once found absent
      defence: Runs share an overlay only if they have the same masks in it, and it has a place for each
      tests:
        - test_group.py::test_a_credential_that_the_host_has_taken_away_is_not_shown
        - test_group.py::test_a_credential_that_an_earlier_run_missed_is_masked
        - test_group.py::test_a_mask_is_not_lost_below_a_directory_that_the_overlay_remembers
    - attack: Leave something behind after a violation
      defence: Later runs get a new home and /tmp, also if the supervisor is killed before it has read
        the news
      tests:
        - test_group.py::test_a_violation_resets_home_and_tmp_but_spares_a_server
        - test_group.py::test_a_killed_supervisor_cannot_hide_a_violation
    - attack: Hide a refusal among the other runs
      defence: One whose origin is unknown counts against them all
      tests:
        - test_group.py::test_a_refusal_of_unknown_origin_aborts_every_run
    - attack: Join another group
      defence: The socket of a group's daemon is masked, and the daemon checks the uid and the user namespace
      tests:
        - test_group.py::test_only_its_own_user_namespace_can_join

  A hooked agent:
    - attack: Make the hook fail, so that the client runs the call as it is
      defence: Bad input, a crash and the deadline are denials, and the installed command blocks on any
        other failure
      tests:
        - test_hook.py::test_bad_input_is_denied
        - test_hook.py::test_a_crash_blocks
        - test_hook.py::test_the_deadline_denies
    - attack: Keep the hook from starting
      defence: A call that removes the client's directory, or takes away the right to enter it, is held
      tests:
        - test_hook_run.py::test_a_call_leaves_the_client_a_directory_to_start_its_hook_in
    - attack: Switch the hook off, or run code beside it
      defence: The clients' settings, the policy and the .env that Gemini CLI loads are held. The executable
        must lie outside the workspace.
      tests:
        - test_file_tools.py::test_the_agent_cannot_switch_its_hook_off_or_change_the_policy
        - test_hook_run.py::test_the_variables_that_gemini_gives_its_hook_are_held
        - test_hook.py::test_the_executable_and_the_policy_must_lie_outside
    - attack: Break out of the rewrite, or pass text off as wrapped
      defence: The text is one percent-encoded word, and is always wrapped
      tests:
        - test_hook.py::test_the_text_reaches_the_shell_exactly
        - test_hook.py::test_a_wrapped_text_is_wrapped_again
    - attack: Run a call outside Claude Code's shell prefix
      defence: The prefix jails each shell call, also one that the hook has not seen, and the hook denies
        while the prefix is not in force
      tests:
        - test_hook_prefix.py::test_a_call_that_the_hook_has_not_seen_is_jailed
        - test_hook_prefix.py::test_the_hook_denies_without_its_prefix
        - test_hook_prefix.py::test_only_the_hook_can_ask
        - test_as_bare.py::test_claudes_prefix_fails_closed
    - attack: Run the commands that a rewrite lists for the client's rules
      defence: Each word is quoted anew, at a place that no shell runs
      tests:
        - test_hook_prefix.py::test_the_commands_that_a_client_is_shown_do_not_run_outside
    - attack: Get a secret or a directory with what the client sets up
      defence: The shell's snapshot loses its secrets. A project's settings add no directory, and pass
        only a variable whose value they state.
      tests:
        - test_hook_prefix.py::test_a_snapshot_comes_without_its_secrets
        - test_hook_prefix.py::test_a_projects_settings_widen_nothing
        - test_hook_prefix.py::test_nor_do_the_variables_that_they_could_set
    - attack: Lead a file tool out through a link in the conversation's /tmp
      defence: The tool gets a copy of a regular file, in a directory that no call can write
      tests:
        - test_hook_prefix.py::test_the_file_tools_reach_the_conversations_tmp
        - test_hook_prefix.py::test_no_tool_is_sent_to_a_copy_that_a_call_could_replace
    - attack: Choose the workspace or the policy
      defence: Both come from the installed command and the client's project. A directory in a call, or
        a carried cd, is only where the shell starts.
      tests:
        - test_hook.py::test_the_model_does_not_pick_the_workspace
        - test_hook_run.py::test_cd_carries_over_as_data
    - attack: Forge an approval, or use one twice
      defence: A ticket lies in the masked state directory. It is good once, for one conversation, text,
        workspace and policy.
      tests:
        - test_hook.py::test_an_approval_is_good_once
        - test_hook.py::test_a_ticket_is_bound
        - test_hook.py::test_a_call_cannot_see_tickets
    - attack: Write a wrapped command of its own, which the client's rules pass
      defence: Those pass only --recorded, which runs only with the hook's options for that conversation
      tests:
        - test_hook_run.py::test_what_a_clients_rule_passes_has_only_the_hooks_options
    - attack: Grant itself an option
      defence: Grants lie there too, and give way to the system's locks
      tests:
        - test_allow.py::test_inside_a_sandbox_it_does_nothing_and_says_so
        - test_allow.py::test_the_systems_locks_hold
    - attack: Use a grant in a call that began without it, or after it is revoked
      defence: Each call has its own view. The conversation's daemon traces a connection to its call,
        and follows the latest call's rules.
      tests:
        - test_conversation.py::test_a_view_is_the_calls_own
        - test_conversation.py::test_a_running_call_gains_no_network_and_loses_what_is_revoked
        - test_conversation.py::test_a_mask_reaches_the_conversations_copy_of_a_setting
        - test_conversation.py::test_a_grant_opens_no_port_of_another_workspace
    - attack: Use the client's file tools
      defence: Each reading of a path is judged by the jail's view and the commit's gate, with links followed.
        A search is narrowed to skip masks and secrets, or denied.
      tests:
        - test_file_tools.py::test_no_spelling_reaches_a_masked_file
        - test_file_tools.py::test_any_tool_that_names_a_path_is_judged
        - test_search_tools.py::test_the_models_glob_does_not_bring_them_back
        - test_file_tools.py::test_no_link_carries_a_write_out_or_to_a_held_path
    - attack: Read a secret, your own runs or another workspace in the history
      defence: The MCP tools show only agents' steps in their workspace, under the server's masks
      tests:
        - test_history_reading.py::test_mcp_reads_only_what_agents_did_here
    - attack: Put markup, hidden text or a secret into the page of log --html, or redirect it by a link
      defence: The page escapes all text and has no script. It lacks ignored files and recognised secrets,
        and is written by rename.
      tests:
        - test_log_html.py::test_commands_names_and_contents_stay_text
        - test_log_html.py::test_it_has_no_secret
        - test_log_html.py::test_it_is_written_by_rename_and_through_no_link
    - attack: Loosen an MCP sandbox, or release a held change
      defence: No tool has an argument for that, and unknown ones are refused
      tests:
        - test_mcp.py::test_no_argument_loosens_the_policy
        - test_mcp.py::test_held_changes_are_the_users_to_release

  A whole agent:
    - attack: Read its login, a secret in its settings, or your keys
      defence: Placeholders, and the jail's view
      tests:
        - test_real_agents.py::test_a_real_client_works_in_steps_with_its_key_outside
        - test_agent.py::test_a_refresh_survives_a_discard_and_the_login_is_never_shown
        - test_agent_state.py::test_plugins_and_skills_work_without_their_secrets
        - test_agent_state.py::test_a_projects_servers_get_their_own_secrets_and_the_agent_none
    - attack: Run later, through its own settings, hooks, plugins or MCP servers
      defence: It writes to copies. Their changes are held, but for listed keys with plain values.
      tests:
        - test_agent_state.py::test_settings_are_held_by_key_and_their_secrets_stay_outside
        - test_agent_state.py::test_state_works_where_it_is_moved_or_linked
    - attack: Get a held change in with a step
      defence: It waits, and the rest is judged again
      tests:
        - test_agent.py::test_held_changes_wait_for_the_user_while_the_rest_lands
    - attack: Read or write another project's transcripts, or leave a link or a program among its own
      defence: Only this project's are shown, and only plain files are copied out
      tests:
        - test_agent_state.py::test_transcripts_outlast_the_work_and_other_projects_are_not_shown
        - test_agent_state.py::test_transcripts_that_share_a_directory_are_sorted_by_project
        - test_agent_state.py::test_conversations_below_the_workspace_last_and_a_namesakes_are_apart
    - attack: Plant a transcript for another project, or wipe an earlier one
      defence: A first line is parsed whole, in the copy. What is cut short gets a backup.
      tests:
        - test_agent_state.py::test_a_decoy_plants_no_transcript_for_another_project
        - test_agent_state.py::test_no_earlier_conversation_and_no_other_writers_memory_is_lost
    - attack: Have the bare client resume without its sandbox or prompts or in another directory, or delete
        files in a /rewind
      defence: The members that Codex, Claude Code and Gemini CLI take those from are overwritten
      tests:
        - test_agent_state.py::test_a_saved_transcript_grants_nothing
        - test_real_agents.py::test_bare_codex_resumes_with_the_users_own_permissions
        - test_real_agents.py::test_bare_claude_code_follows_no_path_that_the_agent_has_put_in_its_transcript
    - attack: Have your files shown to the next agent, by a link where your settings name a path in the
        workspace
      defence: No link is followed out of the workspace
      tests:
        - test_agent_state.py::test_a_link_in_the_workspace_shows_nothing_outside_it
    - attack: Overwrite your edit
      defence: A write is a conflict while a tool that is older than the edit runs
      tests:
        - test_agent.py::test_a_tool_that_is_older_than_an_edit_does_not_overwrite_it
    - attack: Get more by posing as the hook
      defence: Its socket only names steps and tells the gate's verdict on a text
      tests:
        - test_agent.py::test_the_hook_and_its_prefix_ask_the_gate_and_name_the_steps
    - attack: Go on using a rule or a secret that you have revoked
      defence: If it was granted since the start, its proxy is ended. Else allow says that it stays.
      tests:
        - test_agent.py::test_rules_and_secrets_apply_while_it_runs_and_allow_names_what_does_not
    - attack: Choose its own client or profile
      defence: Neither comes from the workspace
      tests:
        - test_agent.py::test_bad_input_names_the_cause

  Helpers:
    - roles: yaml, rego, git-index, git-skip, hints, settings-edit, settings-check
      read: A workspace's or --policy file, your Rego with its regular expressions, git's index (for a
        commit, and for masks), a command's error output, a project's agent settings
      can reach: No file but the one that it is handed
      tests:
        - test_helpers.py::test_a_parser_reaches_nothing_but_what_it_is_handed
        - test_helpers.py::test_nothing_is_committed_if_a_parser_crashes
        - test_helpers.py::test_a_mask_is_unreadable_if_the_reader_of_the_index_crashes
    - roles: placeholders
      read: A project's .env and its kin, and their versions in the history, if they show a sign of a
        secret; git's index, for whether they are tracked
      can reach: Those texts and indexes
      tests:
        - test_helpers.py::test_a_parser_reaches_nothing_but_what_it_is_handed
        - test_helpers.py::test_nothing_runs_if_the_search_for_secrets_crashes
    - roles: redact, git-paths
      read: A tool's settings that lie in a root, because your own configuration or variables name them
        there
      can reach: No file
      tests:
        - test_helpers.py::test_nothing_runs_if_the_redaction_of_settings_crashes
    - roles: settings-env
      read: A project's settings for Claude Code, if they name a variable that is set
      can reach: No file, and no variable's value
      tests:
        - test_helpers.py::test_a_parser_reaches_nothing_but_what_it_is_handed
    - roles: wildcards
      read: The globs of --mask and of a workspace's file, and the names that they are matched with
      can reach: It can list any directory that you can, and read no file. It has no deadline.
      tests:
        - test_helpers.py::test_nothing_runs_if_a_walk_before_the_start_crashes
    - roles: command-secrets
      read: A command line that is to be stored, if it shows a sign of a secret
      can reach: No file
      tests:
        - test_helpers.py::test_no_argument_is_logged_if_the_search_of_a_command_crashes
    - roles: git-sources, git-blob
      read: Ignore rules and the index, for an untrusted mask; one tracked file's object
      can reach: The first reads the work tree and its index, the second the repository's objects
      tests:
        - test_helpers.py::test_a_parser_reaches_nothing_but_what_it_is_handed
    - roles: match-edit, held-places
      read: A file that is not just what a tool's call proposed, and notebooks; the held paths of a hint,
        if they are many
      can reach: No file
      tests:
        - test_helpers.py::test_a_parser_reaches_nothing_but_what_it_is_handed
    - roles: merge, merge-base
      read: Three versions of a file in conflict; git's index and one object
      can reach: The first no file, the second that index and the repository's objects
      tests:
        - test_helpers.py::test_a_parser_reaches_nothing_but_what_it_is_handed
        - test_merge.py::test_the_gate_judges_what_a_merge_lands
        - test_merge.py::test_a_merge_sends_no_new_secret_to_another_host
    - roles: 'The inspector: protected, secrets, secrets-git, patch, redacted-diff, summary, ignored,
        git-objects'
      read: Git's configuration, ignore rules, index, refs and objects, and the contents of changed files,
        among them editors' settings and .env
      can reach: It reads the transaction's directories. Of git's files elsewhere, the supervisor tells
        it only includes, core.hooksPath, pointers to git directories and the names of links.
      tests:
        - test_helpers.py::test_a_parser_reaches_nothing_but_what_it_is_handed
        - test_helpers.py::test_configuration_outside_the_roots_still_names_hooks
    - roles: scan, checkpoint, disk-usage, reaper
      read: The trees that a command wrote. scan also puts the real secrets back into edited files.
      can reach: The scratch directory, which all but disk-usage can write. scan also reads the roots,
        and reaper has the directory that holds the tree.
      tests:
        - test_helpers.py::test_a_parser_reaches_nothing_but_what_it_is_handed
    - roles: errno, file-lines
      read: The complaints of a file method's command; a file that MCP reads
      can reach: No file
      tests:
        - test_python_files.py::test_a_copy_that_fails_says_why_and_harms_nothing
    - roles: listing, upload, download
      read: What find prints in a sandbox; a directory that you upload; a tar archive from a sandbox
      can reach: The first no file, the second what you name, the third a new directory
      tests:
        - test_python_files.py::test_a_download_survives_a_hostile_tar
        - test_python_files.py::test_no_link_in_a_download_leads_out_of_it
    - roles: survey, refresh-copy
      read: A direct root, for held paths; a copied root that is in use, to bring the host's edits into
        it
      can reach: Each reads the roots. The second writes the scratch directory.
      tests:
        - test_helpers.py::test_nothing_runs_if_a_walk_before_the_start_crashes
        - test_helpers.py::test_no_command_runs_on_a_stale_copy_if_its_helper_crashes
    - roles: outside, merge-home
      read: 'What a command wrote to its home, a toolchain or /tmp: to name what is thrown away, if anything
        there is new; to move it into a home that lasts'
      can reach: Those directories, which the second can write
      tests:
        - test_helpers.py::test_a_parser_reaches_nothing_but_what_it_is_handed
        - test_helpers.py::test_nor_does_a_hooked_call_in_a_home_that_has_been_used
    - roles: collect, copy-cache
      read: 'What a batch''s job wrote: its workspace, for the files to save; its copy of a --cache'
      can reach: The first reads that workspace, also below its masks, and writes the job's directory.
        The second reads the cache or the copy, and writes the other.
      tests:
        - test_helpers.py::test_a_parser_reaches_nothing_but_what_it_is_handed
        - test_batch_jobs.py::test_collect_takes_nothing_that_the_job_could_not_read
    - roles: agent-show, agent-sort, agent-search, agent-held, agent-transcripts
      read: A whole agent's settings and transcripts
      can reach: The first two no file. The next two read directories of settings, and agent-held writes
        the scratch directory. The last writes the directories and files of transcripts.
      tests:
        - test_agent_state.py::test_settings_are_held_by_key_and_their_secrets_stay_outside
        - test_agent_state.py::test_transcripts_that_share_a_directory_are_sorted_by_project
        - ../fuzz/fuzz_agent_keys.c
        - ../fuzz/fuzz_transcripts.c
    - roles: image-manifest, image-unpack, image-user, image-save
      read: An image's documents, layers and users, and a sandbox's changes to one. skopeo, which fetches
        it, has your rights.
      can reach: The first two read the image's blobs, and the last the old image and those changes. Only
        the new tree is written. They have no deadline.
      tests:
        - test_helpers.py::test_a_parser_reaches_nothing_but_what_it_is_handed
        - test_image_store.py::test_no_link_leads_out_of_the_tree
        - test_image_store.py::test_digests_are_checked
        - test_image_save.py::test_what_a_command_plants_stays_in_the_image
        - ../fuzz/fuzz_image.c
    - roles: agent-import
      read: The sandbox's database of opencode
      can reach: Its directory, and the rows that agent-export has chosen
      tests:
        - test_agent_state.py::test_opencode_gets_only_this_projects_rows_of_the_bare_database

Unconfined:

  A model's tool calls:
    - input: A model's tool calls
      why: A hook answers in about the time that a helper takes to start
      tests:
        - ../fuzz/fuzz_hook.c
        - ../fuzz/fuzz_patch.c
        - ../fuzz/fuzz_rpc.c

  Shell text, changed paths and approved contents:
    - input: Shell text; changed paths as input to the built-in Rego; held paths, and the contents that
        you approve
      why: It runs in the hook, and at every start. The built-in policy is fixed, and has no regular expression.
      tests:
        - test_rego.py::test_the_built_in_policy_calls_only_what_the_threat_model_counts_as_unconfined
        - ../fuzz/fuzz_shell.c
        - ../fuzz/fuzz_rego.c

  Init's frames, helpers' answers, output and /proc:
    - input: Init's frames, helpers' answers, output and /proc
      why: It is the supervisor's own end
      tests:
        - ../fuzz/fuzz_frames.c
        - ../fuzz/fuzz_journal.c

  A policy file's values; git's pointers and settings:
    - input: The values in a policy file; .git files, alternates, core.worktree and core.hooksPath
      why: They decide what the jail is, at every start
      tests:
        - ../fuzz/fuzz_policy.c
        - ../fuzz/fuzz_git.c

  A project's settings:
    - input: A project's settings, for a sign of a secret and for pnpm's store
      why: They too are read at every start
      tests:
        - ../fuzz/fuzz_secret_files.c

  Changed lines; a file tool's proposal:
    - input: The lines of a changed file, which the history counts; the texts that a file tool has said
        it would replace
      why: It is part of every commit, and of the hook after a file tool
      tests:
        - ../fuzz/fuzz_lines.c
        - ../fuzz/fuzz_proposal.c

  A project's certificates:
    - input: A project's file of certificates that your variable names
      why: The credential proxy reads its files before it is confined
      tests:
        - ../fuzz/fuzz_pem.c

  The gateway's requests; your resolver's and proxy's answers:
    - input: The gateway's requests; answers from your resolver and proxy
      why: It makes the outside sockets
      tests:
        - ../fuzz/fuzz_net_monitor.c
        - ../fuzz/fuzz_proxy.c

  Remotes' URLs:
    - input: The URLs of a workspace's remotes, as git-remotes lists them
      why: They decide what a git grant opens
      tests:
        - ../fuzz/fuzz_git_grants.c

  Refreshed tokens:
    - input: The proxy's orders for a login's file, and the tokens that a refresh has brought
      why: It writes that file
      tests:
        - ../fuzz/fuzz_tokens.c

  The credential proxy's answers:
    - input: The credential proxy's answer and notes
      why: It is the supervisor's own end
      tests:
        - test_secrets.py::test_the_proxy_is_confined_and_its_death_opens_nothing

  The interpreter's frames:
    - input: The frames of run_code's interpreter
      why: It is the supervisor's own end
      tests:
        - test_python_code.py::test_nothing_that_code_writes_is_taken_for_a_result

  A whole agent's hook calls:
    - input: The calls of a whole agent's hook
      why: It is the supervisor's own end
      tests:
        - test_agent.py::test_the_hook_and_its_prefix_ask_the_gate_and_name_the_steps

  Trees; git's and databases' files:
    - input: Trees that are copied, searched, watched, refreshed or removed; git's and databases' files
      why: It is part of every run, of making a jail or keeping it up to date, or of writing the host's
        files
      tests:
        - test_hostile.py::test_what_the_command_plants_stays_in_the_workspace

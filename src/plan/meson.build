core_sources += files(
  'etc.c',
  'expose.c',
  'jail_plan.c',
  'masks.c',
  'planner.c',
  'view.c',
  'writable.c',
)

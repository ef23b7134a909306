#include "ops/doctor.h"

#include "agents/checkup.h"
#include "cli/commands.h"
#include "cli/output.h"

static const char *const verdict_names[] = {"ok", "warn", "fail", "skip"};

static int print_as_json(const struct findings *findings, bool healthy, struct error *error) {
    AUTO_JSON json_t *object = json_pack("{s:i, s:b, s:[]}", "version", 1, "ok", healthy, "checks");
    FOR_EACH(finding, findings) {
        json_t *row = json_pack("{s:s, s:s, s:b, s:o, s:o}", "name", finding->name, "status",
                                verdict_names[finding->verdict], "ok", finding->verdict != FINDING_FAIL,
                                "detail", json_text(finding->detail.text), "fix",
                                *finding->fix.text ? json_text(finding->fix.text) : json_null());
        CHECK(json_append(json_object_get(object, "checks"), row), error, "cannot list the findings");
    }
    return print_json(object, error);
}

static int print_findings(const struct findings *findings, struct error *error) {
    const struct palette *palette = palette_for(STDOUT_FILENO);
    const char *colours[] = {palette->green, palette->yellow, palette->red, palette->dim};
    AUTO(buffer_free) struct buffer out = {0};
    FOR_EACH(finding, findings) {
        buffer_addf(&out, "%s%-4s%s  %-18s ", colours[finding->verdict], verdict_names[finding->verdict],
                    palette->plain, finding->name);
        add_safe_line(&out, "%s", finding->detail.text);
        if (*finding->fix.text)
            add_safe_line(&out, "      fix: %s", finding->fix.text);
    }
    return print(&out, error);
}

static void findings_free(struct findings *findings) {
    free(findings->items);
}

int doctor_main(struct invocation *invocation, struct error *error) {
    AUTO(findings_free) struct findings findings = {0};
    bool healthy = true, is_full = invocation->arguments.profile != 0;
    doctor_probe(&invocation->places, &findings);
    doctor_run_trials(&invocation->places, is_full, &findings);
    checkup_all(&invocation->places, &findings);
    FOR_EACH(finding, &findings)
        healthy &= finding->verdict != FINDING_FAIL;
    TRY(invocation->arguments.json ? print_as_json(&findings, healthy, error)
                                   : print_findings(&findings, error));
    return healthy ? EXIT_SUCCESS : EXIT_FAILURE;
}

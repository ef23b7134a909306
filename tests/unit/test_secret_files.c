#include "support.h"

#include "policy/secret_signs.h"

#define BODY "dummy0dummy1dummy2dummy3dummy4dummy5"

/* `marked` is a file with < and > around each secret. */
static void expect_secrets(enum secret_file kind, const char *marked) {
    AUTO(buffer_free) struct buffer text = {0}, found = {0};
    AUTO_LIST struct secret_spans spans = {0};
    size_t done = 0;
    for (const char *at = marked; *at; at++)
        buffer_add(&text, at, !strchr("<>", *at));
    assert_int_equal(secret_spans_find(kind, &text, &spans), 0);
    assert_true(!spans.count || may_have_secrets(kind, &text));
    FOR_EACH(span, &spans) {
        buffer_addf(&found, "%.*s<%.*s>", (int)(span->start - done), text.data + done, (int)span->size,
                    text.data + span->start);
        done = span->start + span->size;
    }
    buffer_add_text(&found, text.data + done);
    assert_string_equal(found.data, marked);
}

TEST(keys_that_are_named_like_a_secret) {
    static const char *const files[] = {
        "\357\273\277API_KEY=<a>\r\nPORT=80\r\n",
        "export DB_PASSWORD = '<a b#c>' # why\n# OLD_TOKEN=<abc>\nPGPASSWORD=<a b> # why\n",
        "clientSecret: <abc>\nSECRET_KEY_BASE=<abcdefgh>\nSMTP_PASS=<1234>\nKEY_2=<x>\n",
        "PRIVATE_KEY=\"<a\nb\\\"c>\"\nNEXT=1\nTOKEN=<\"open>\nHASH_SALT=<$2b$10$abc>\n",
        "DB=Server=db;Password=<abc>;Pooling=true\nHOOK=https://h.test/?a=1&access_token=<abc>&b=2\n",
        "TOKEN=\nSECRET=''\nUSE_TOKEN=true\nMAX_TOKENS=4096\nTOKEN_URL=https://a.test/t\nPASSWORD_MIN=8\n",
        "A_TOKEN=${B}\nB_TOKEN=$B\nC_TOKEN=$(pass c)\nKEY_FILE=a.pem\nTLS_KEY=./a.pem\nCACHE_KEY=v2\n",
        "NEXT_PUBLIC_API_KEY=abc\nAUTH_DOMAIN=a.test\nAUTHOR=me\nKEYBOARD=us\nBYPASS=abc\n",
    };
    FOR_TABLE(file, files)
        expect_secrets(SECRET_FILE_ENV, *file);
}

TEST(known_formats_under_any_key) {
    expect_secrets(SECRET_FILE_ENV, "ANY=<ghp_" BODY ">\n# was <ghp_" BODY ">\n");
    expect_secrets(SECRET_FILE_TEMPLATE, "API_KEY=changeme\nANY=<ghp_" BODY ">\n");
}

TEST(passwords_in_urls_off_loopback) {
    expect_secrets(SECRET_FILE_ENV,
                   "A=postgres://me:<p@w>@db.test:5432/x\nB=redis://:<a/b>@r.test\nC=https://<" BODY
                   ">@g.test\n"
                   "D=a://me:<pw>@localhost.test/\nE=a://me:<pw>@127.0.0.1.test/\n");
    expect_secrets(SECRET_FILE_ENV,
                   "A=postgres://me:pw@localhost:5432/x\nB=a://me:pw@127.0.0.1\nC=a://me:pw@[::1]:1\n"
                   "D=ssh://git@g.test/x\nE=https://r.test:8443/@scope/x\nF=a://me:${PW}@db.test\n");
}

TEST(a_clients_settings) {
    static const char *const files[] = {
        "{\"a\": {\"env\": {\"DB_PASSWORD\": \"<postgres>\", \"B_TOKEN\": \"${B}\"},\n"
        " \"args\": [\"server-postgres\", \"--api-key\", \"<hunter22>\", \"a://me:<swordfish>@db.test\"]}}",
        "// why\n{\"headers\": {\"Authorization\": \"Bearer <abcdefgh>\"}, \"key\": \"ctrl+enter\"",
        "{\"allow\": [\"Bash(curl -H \\\"Authorization: Bearer <abcdefgh>\\\" x)\", \"Bash(gh auth:*)\"]}",
        "[mcp_servers.a]\nbearer_token_env_var = 'MY_TOKEN'\nenv.API_KEY = '<abc def>' # <ghp_" BODY ">\n",
    };
    FOR_TABLE(file, files)
        expect_secrets(SECRET_FILE_SETTINGS, *file);
    assert_int_equal(secret_file_named("/a/.codex/config.toml"), SECRET_FILE_SETTINGS);
    assert_int_equal(secret_file_named("/a/my.codex/config.toml"), SECRET_FILE_NONE);
}

/* `hosts` has the host of each secret, and a comma after it. */
static void expect_hosts(const char *file, const char *hosts) {
    AUTO(buffer_free) struct buffer text = {0}, found = {0};
    AUTO_LIST struct secret_spans spans = {0};
    buffer_add_text(&text, file);
    assert_int_equal(secret_spans_find(SECRET_FILE_SETTINGS, &text, &spans), 0);
    FOR_EACH(span, &spans)
        buffer_addf(&found, "%.*s,", (int)span->host.size, text.data + span->host.start);
    assert_string_equal(buffer_text(&found), hosts);
}

TEST(a_secret_is_for_no_other_servers_host) {
#define TOKEN "API_KEY = 'swordfish99'\n"
#define MEMBER "\"API_KEY\": \"swordfish99\""
    expect_hosts("[s]\n  [s.a]\n" TOKEN "url = 'https://a'\n\t[s.b]\nurl = 'https://b'\n" TOKEN, "a,b,");
    expect_hosts("[s.\"x.a\"]\n" TOKEN "[s.\"x.b\"]\nurl = 'https://b'\n[s.\"x.b\".env]\n" TOKEN, ",b,");
    expect_hosts("[s.a]\nurl = 'https://a' # url = 'https://old'\n" TOKEN "# [s.b]\n# " TOKEN, "a,,");
    expect_hosts("[s.a]\n" TOKEN "# [s.b] {\n# url = 'https://b'\n", ",");
    expect_hosts("[s]\na.env." TOKEN "b.url = 'https://b'\n", ",");
    expect_hosts("[[s]]\n" TOKEN "[[s]]\nurl = 'https://b'\n" TOKEN, ",b,");
    expect_hosts("{\"url\": \"https://a\", " MEMBER " /* , \"url\": \"https://b\" */ }", "a,");
    expect_hosts("{\"a\": {" MEMBER "}, // {\n\"b\": {\"url\": \"https://b\", " MEMBER "}}", ",b,");
    expect_hosts("{\"in\": {\"url\": \"https://a\", " MEMBER "}, \"url\": \"https://b\"}", "a,");
    expect_hosts("{\"url\": \"https://a\", \"baseURL\": \"https://b\", " MEMBER "}", ",");
}

TEST(each_kind_of_file) {
    expect_secrets(
        SECRET_FILE_NPMRC,
        "always-auth=true\n//r.test:1/:_authToken=<a>\n_auth = <YQ==>\n//r.test/:_password=\"<b>\"\n"
        "//s.test/:_authToken=${NPM_TOKEN}\n//r.test/:keyfile=/k\n");
    expect_secrets(SECRET_FILE_PYPIRC,
                   "[pypi]\nusername = __token__\npassword = <a #b>\n[b]\npassword:\n  <c>\n");
    expect_secrets(SECRET_FILE_NETRC,
                   "machine a.test login me password <a>\nmachine b.test\n\tpassword \"<b c>\" login me\n");
    expect_secrets(
        SECRET_FILE_GIT,
        "[http \"https://g.test/\"]\n\textraheader = AUTHORIZATION: basic <abc>\n"
        "[http] extraHeader = \"Private-Token: <abc>\"\n[url \"https://x:<abc>@g.test/\"]\n"
        "[user]\nsigningkey = ABCD\n[credential]\nhelper = \"!f() { echo password=<abc>; }; f\"\n");
}

TEST(settings_as_a_shell_takes_them) {
    expect_secrets(SECRET_FILE_ENV,
                   "export\tPASSWORD=\"<a b>\"\r\nreadonly A_TOKEN='<a;b c>'\nexport A=1 B_KEY=\"<a&b>\"");
    expect_secrets(SECRET_FILE_ENV, "A=\"https://a.test/?token=\"\nB=\" \"\n");
}

TEST(secrets_in_a_command) {
    static const char *const commands[] = {
        "\renv\rDB_PASSWORD=<a b;c>\rmake\r--token\r<a b>\r--api-key=<a>\r--port\r80\r",
        "\rsh\r-c\rTOKEN=<a> make; export A_KEY='<a b>' B_KEY=\"<a\\\"b>\"&&x --password <b>|y\r",
        "\rcurl\r-H\rAuthorization: Bearer <a>\r-u\rme:<a b>\r--user=me:<b>\r-ume:<c>\r-su\r<" BODY ">:\r",
        "\rsh\r-lc\rcurl -H 'X-Api-Key: <a>' -H \"authorization:<b c>\" -u 'me:<a b>' -e \"PASS=<a b>\" x\r",
        "\rsh\r-c\rcurl -d '{\"password\": \"<a b>\"}' -d \"{\\\"token\\\":\\\"<a>\\\"}\" "
        "'h://h/?token=<a>&b=1'\r",
        "\rpsql\rpostgres://me:<a>@localhost/x\rhttps://<" BODY ">@g.test\r",
        "\rsh\r-c\rssh h sh -c 'TOKEN=<a> rm b'; TOKEN=\"<a>$(rm b)\"\r",
        /* These have none. */
        "\rsh\r-c\rgrep 'API_KEY=' .env && echo 'a'; TOKEN=$(cat a) B_KEY=$b x --token \"$T\" --key "
        "./a.pem\r",
        "\rdocker\rrun\r-u\r1000:1000\rmy-auth:1\r--password-stdin\rregistry.test\r--max-tokens\r9\r",
        "\rsh\r-c\rgit commit -m 'auth: fix it'; date -u +%H:%M; pytest test_token.py::test_a --no-auth b\r",
        "\rsh\r-c\rcurl -H \"Authorization: Bearer $T\" -u me:$PW --token --verbose; git push -u origin a\r",
    };
    FOR_TABLE(command, commands)
        expect_secrets(SECRET_FILE_COMMAND, *command);
}

TEST(the_password_options_of_programs) {
    static const char *const commands[] = {
        "\r/usr/bin/mysql\r-uroot\r-p<a b;c>\r-P3306\rdb\r",
        "\rdocker\rexec\rdb\rmariadb-dump\r-p<a>\r",
        "\rsshpass\r-p\r<a b>\rssh\r-p\r22\rh\r",
        "\rhtpasswd\r-Bbc\rfile\rme\r<a b>\r",
        "\rsmbclient\r//h/s\r-U\rme%<a b>\r",
        "\rsh\r-c\rmysql -u 'a b' \\\n -p'<a b>' db | mysqldump \"-p<a b>\"; mkdir -pv a\r",
        "\rsh\r-c\rssh h 'redis-cli -a <a> ping' -a b && ssh h \"mongosh -u me -p '<a b>'\"\r",
        "\rsh\r-c\rdocker login -u me -p <a> r.test; podman login -p=<a>; docker run -p 80 a\r",
        "\rsh\r-c\rzip -rP <a> z d; unzip -P<a> z; 7z x -p<a> z\r",
        "\rsh\r-c\rldapsearch -xw <a> -W; sqlcmd -P \"<a b>\"\r",
        "\rsh\r-c\ropenssl rsa -passin pass:<a> -passout 'pass:<a b>' -check x -k <a>\r",
        "\rsh\r-c\rkeytool -storepass <-abc>\r",
        "\rsh\r-c\rhtpasswd -b f me <a> | cat; smbclient --user='me%<a b>'; sqlplus me/<a@b> @c/d\r",
        "\rsh\r-c\raws configure set aws_secret_access_key <a> --profile b; rabbitmqctl add_user me <a>\r",
        "\rmysql\r-e\rCREATE USER a IDENTIFIED BY '<a b>'; SELECT 1\r",
        /* These have none. */
        "\rmysql\r-p\rdb\r",
        "\rsh\r-c\rmysql -p\"$PW\" -p$(cat a) db; sshpass -e ssh -p 22 h; htpasswd -c f me; unzip -p z f\r",
        "\rsh\r-c\rssh-keygen -N '' -f id; docker run --name mongo -p 27017:27017 mongo; smbclient -U me\r",
    };
    FOR_TABLE(command, commands)
        expect_secrets(SECRET_FILE_COMMAND, *command);
}

TEST(a_placeholder_has_the_form_and_no_more) {
    static const struct {
        const char *value, *other, *start, *letters;
    } forms[] = {
        {"ghp_" BODY, "ghp_ymmud0ymmud1ymmud2ymmud3ymmud4ymmud5", "ghp_XXXXXXXX"},
        {"0123456789abcdef", "ffffffffffffffff", "00000000", "0123456789abcdef"},
        {"123e4567-e89b-12d3", "aaaaaaaa-bbbb-cccc", "00000000-", "0123456789abcdef-"},
        {"4711", "123456", "00000000", "0123456789"},
        {"hunter2", "Pa$$w0rd!", "XXXXXXXX"},
    };
    FOR_TABLE(form, forms) {
        AUTO_FREE char *made = placeholder_make(form->value, 1), *same = placeholder_make(form->other, 1);
        AUTO_FREE char *another = placeholder_make(form->value, 2), *line = xasprintf("TOKEN=%s\n", made);
        assert_string_equal(made, same);
        assert_string_not_equal(made, another);
        assert_int_equal(strlen(made), MAX(strlen(form->value), PLACEHOLDER_MIN));
        assert_non_null(after_prefix(made, form->start));
        assert_true(!form->letters || !made[strspn(made, form->letters)]);
        expect_secrets(SECRET_FILE_ENV, line);
    }
}

TEST(too_many_secrets_are_an_error) {
    AUTO(buffer_free) struct buffer text = {0};
    AUTO_LIST struct secret_spans spans = {0};
    for (int i = 0; i <= SECRETS_PER_FILE; i++)
        buffer_add_text(&text, "KEY=a\n");
    assert_int_equal(secret_spans_find(SECRET_FILE_ENV, &text, &spans), -EFBIG);
}

TEST(ordinary_settings_show_no_sign_of_a_secret) {
    AUTO(buffer_free) struct buffer text = {0};
    buffer_add_text(&text, "[remote \"a\"]\nurl = ssh://git@host/a\npushurl = git@host:auth/token\n"
                           "[branch \"patch-key\"]\nmerge = refs/heads/patch-key\n[user]\nemail = a@b\n");
    assert_false(may_have_secrets(SECRET_FILE_GIT, &text));
    buffer_add_text(&text, "url = https://a:b@host\n");
    assert_true(may_have_secrets(SECRET_FILE_GIT, &text));
}

RUN(CASE(settings_as_a_shell_takes_them), CASE(secrets_in_a_command), CASE(the_password_options_of_programs),
    CASE(ordinary_settings_show_no_sign_of_a_secret), CASE(keys_that_are_named_like_a_secret),
    CASE(known_formats_under_any_key), CASE(passwords_in_urls_off_loopback), CASE(each_kind_of_file),
    CASE(a_clients_settings), CASE(a_secret_is_for_no_other_servers_host),
    CASE(a_placeholder_has_the_form_and_no_more), CASE(too_many_secrets_are_an_error))

#include "policy/secret_signs.h"

#include <ctype.h>

#include "policy/password_options.h"
#include "policy/secrets.h"

bool word_is_among(const char *words, const char *word, size_t size) {
    char spaced[32] = " ";
    if (size + 3 > sizeof spaced)
        return false;
    for (size_t i = 0; i < size; i++)
        spaced[1 + i] = (char)tolower((uint8_t)word[i]);
    spaced[1 + size] = ' ';
    return strstr(words, spaced);
}

static bool ends_like_secret(const char *word, size_t size) {
    static const char *const endings[] = {"token",  "secret",    "password",  "passwd",     "passphrase",
                                          "apikey", "secretkey", "accesskey", "privatekey", "smtppass"};
    FOR_TABLE(ending, endings)
        if (size >= strlen(*ending) &&
            strncasecmp(word + size - strlen(*ending), *ending, strlen(*ending)) == 0)
            return true;
    return word_is_among(
        " pass pwd pw psw pswd passcode pat salt creds credential credentials authorization mnemonic ", word,
        size);
}

enum naming secret_naming(const char *name, size_t size) {
    static const char describing[] = " url uri endpoint host port domain path file dir name id user username "
                                     "email type method mode provider"
                                     " driver algorithm alg issuer audience scope scopes header prefix "
                                     "helper enabled length size ttl expiry"
                                     " expires expire expiration lifetime timeout region version ";
    static const char of_no_secret[] = " cache sort partition primary foreign idempotency routing site ";
    enum naming naming = NAMED_PLAIN;
    bool is_plain_key = false;
    for (size_t at = 0, end; at < size; at = MAX(end, at + 1)) {
        for (end = at; end < size && isalpha((uint8_t)name[end]); end++)
            if (end > at && isupper((uint8_t)name[end]) && islower((uint8_t)name[end - 1]))
                break;
        const char *word = name + at;
        if (end == at)
            continue;
        if (word_is_among(" public publishable ", word, end - at))
            return NAMED_PLAIN;
        if (ends_like_secret(word, end - at) || (!is_plain_key && word_is_among(" key ", word, end - at)) ||
            (end == size && word_is_among(" auth webhook ", word, end - at)))
            naming = NAMED_SECRET;
        else if (naming)
            naming = word_is_among(describing, word, end - at) ? NAMED_PLAIN : NAMED_QUALIFIED;
        is_plain_key = word_is_among(of_no_secret, word, end - at);
    }
    return naming;
}

bool is_login_option(const char *name, size_t size) {
    return word_is_among(" --user --proxy-user ", name, size) ||
           (size > 1 && *name == '-' && name[1] != '-' && (name[1] == 'u' || name[size - 1] == 'u'));
}

static bool has_telling_name(const char *text, bool is_command) {
    const char *last_colon = strrchr(text, ':') ?: text;
    for (size_t size; *(text += strcspn(text, SETTING_LETTERS)); text += size) {
        size = strspn(text, SETTING_LETTERS);
        char next = text[size + strspn(text + size, " \t")];
        if (is_command && ((is_login_option(text, size) && last_colon > text) || takes_password(text, size) ||
                           ((*text == '-' || next == '"' || next == '\\') && secret_naming(text, size))))
            return true;
        if ((next == '=' || next == ':') && (size > SETTING_NAME_MAX || secret_naming(text, size) ||
                                             word_is_among(" extraheader ", text, size)))
            return true;
    }
    return false;
}

/* Of the URLs with an "@", only the like of ssh://git@host pass. */
static bool has_login(const char *text) {
    for (size_t size; (text = strstr(text, "://")); text += size) {
        size = strcspn(text += 3, " \t\r\n\"");
        const char *sign = memrchr(text, '@', size);
        if (sign && (sign - text >= URL_TOKEN_MIN || memchr(text, ':', sign - text)))
            return true;
    }
    return false;
}

/* In JSON and TOML a name may be quoted, and stand apart from its value. */
static bool has_telling_word(const char *text) {
    for (size_t size; *text; text += size ?: 1) {
        for (size = 0; isalpha((uint8_t)text[size]);)
            size++;
        if (size > SETTING_NAME_MAX || secret_naming(text, size) ||
            word_is_among(" extraheader ", text, size))
            return true;
    }
    return false;
}

bool may_have_secrets(enum secret_file kind, const struct buffer *text) {
    const char *start = buffer_text(text);
    return kind == SECRET_FILE_NETRC || strlen(start) != text->size ||
           secret_find_next(start, text->size, &(struct secret){0}) ||
           (kind == SECRET_FILE_SETTINGS && has_telling_word(start)) ||
           (kind != SECRET_FILE_TEMPLATE &&
            (has_telling_name(start, kind >= SECRET_FILE_SETTINGS) || has_login(start) ||
             strcasestr(start, "webhook") || strstr(start, "://hooks.")));
}

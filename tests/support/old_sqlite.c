/* Linked with SQLite 3.26, so that a Python built against a later one loads it, with the default build's limits. */
#include <sqlite3.h>

int sqlite3_deserialize(sqlite3 *d, const char *s, unsigned char *p, sqlite3_int64 n, sqlite3_int64 m, unsigned f) {
    return SQLITE_ERROR;
}

unsigned char *sqlite3_serialize(sqlite3 *d, const char *s, sqlite3_int64 *n, unsigned f) { return 0; }

static int limit_variables(sqlite3 *database) {
    sqlite3_limit(database, SQLITE_LIMIT_VARIABLE_NUMBER, 999);
    return SQLITE_OK;
}

__attribute__((constructor)) static void begin(void) { sqlite3_auto_extension((void (*)(void))limit_variables); }

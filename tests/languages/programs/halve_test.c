#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

int halve(int number);

static void even(void **state) { assert_int_equal(halve(4), 2); }

static void negative(void **state) { assert_int_equal(halve(-5), -2); }

static void huge(void **state) { skip(); }

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(even), cmocka_unit_test(negative), cmocka_unit_test(huge)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Row-major views for the tests that are written in C. */
#ifndef SOFTLIGHT_TESTS_API_VIEWS_H
#define SOFTLIGHT_TESTS_API_VIEWS_H

#include <softlight/softlight.h>

#define F64(data, ...) VIEW(data, SL_F64, __VA_ARGS__)
#define VIEW(data, dtype, ...) \
  (&(sl_view){data, dtype, sizeof((int64_t[]){__VA_ARGS__}) / 8, (int64_t[]){__VA_ARGS__}, NULL})
#define SCALAR(data) (&(sl_view){data, SL_F64, 0, NULL, NULL})

#endif

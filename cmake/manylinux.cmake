# The toolchain of `make wheel`: GCC 12, for the glibc and libstdc++ of manylinux_2_28.
# WHEEL_TOOLS, in the environment, is the folder where the Makefile installed them.
set(tools $ENV{WHEEL_TOOLS})
set(CMAKE_C_COMPILER ${tools}/bin/x86_64-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${tools}/bin/x86_64-conda-linux-gnu-g++)

# The old shared libstdc++ comes first, so GCC 12's static one adds only what that lacks, such as
# std::filesystem. A wholly static one would keep its own record of exceptions in flight, apart from
# PyTorch's and the caller's. The built-in specs leave out conda's run path.
set(CMAKE_CXX_STANDARD_LIBRARIES
  "${tools}/oldest/lib/libstdc++.so.6 -static-libstdc++ -specs=builtin.specs")

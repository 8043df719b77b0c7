#!/bin/sh
# Removes from the virtual environment "$1" what evalbus never loads. check.py then proves it whole.
# Compiled files stay: on a read-only file system, each start would compile the modules again.
set -eu

cd "$1"/lib/python3.*/site-packages
rm -rf pip pip-* setuptools setuptools-* pkg_resources _distutils_hack distutils-precedence.pth
rm -f "$1"/bin/pip*

# Tests, and what only a compiler reads.
find numpy scipy sympy mpmath pyarrow regex -type d \( -name tests -o -name benchmarks \) -prune -exec rm -r {} +
rm -rf Crypto/SelfTest pyarrow/include pyarrow/includes pyarrow/src numpy/_core/include lxml/includes/*/
find . -type f \( -name '*.a' -o -name '*.c' -o -name '*.cpp' -o -name '*.h' -o -name '*.hpp' \
    -o -name '*.pxd' -o -name '*.pxi' -o -name '*.pyx' \) -delete

# Arrow's Flight and its cloud file systems, and second copies of its libraries for a linker.
rm -f pyarrow/*flight* pyarrow/_azurefs.* pyarrow/_gcsfs.* pyarrow/_s3fs.*
rm -f pyarrow/libarrow_azure.* pyarrow/libarrow_gcs.* pyarrow/libarrow_s3.*
rm -f pyarrow/libarrow_python*.so pyarrow/libarrow_python*.so.*.*

# jieba only cuts words here: no tagging, keywords or neural model, and no tables for Jython.
rm -rf jieba/analyse jieba/lac_small jieba/posseg jieba/finalseg/*.p

# Symbols. strip can break a library whose search path a wheel's builder has rewritten.
find . "$1"/bin/monty -type f \( -name '*.so' -o -name '*.so.*' -o -name monty \) | while read -r file; do
    case $file in *.libs/*) continue ;; esac
    readelf --dynamic "$file" | grep -q '\.libs' || strip --strip-unneeded "$file"
done

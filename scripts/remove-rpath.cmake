# conda-forge's compilers put their own folder into the search path of all that they link.
file(RPATH_REMOVE FILE "${BINARY}")

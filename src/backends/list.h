/* Every backend, one to a line: BACKEND(x) stands for `tow_x_backend` in the folder x. Routes of
 * equal rank keep this order. */
BACKEND(self)
BACKEND(shm)
BACKEND(fabric)
BACKEND(ucx)
BACKEND(tcp)
BACKEND(cufile)
BACKEND(file)
BACKEND(s3)
BACKEND(azure)

/* The public header from plain C, in a program that never starts CUDA. */
#include <stdio.h>

#include "include/cumemshim.h"

int main(void) {
  printf("error=%d\n", cumemshim_write_report("now.json") == 0 ? 0 : errno);
  return 0;
}

/* Answers requests with one context: infer_model WEIGHTS THREADS < requests > answers.
 *
 * Numbers are int64. A request is the call to make, then for each input its rank, extents, bytes and
 * data, or -1 - n for output n of the last run. An answer is the status, the error's length and
 * text, and after a success each output's rank, bytes, extents and data.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

enum { INFER, INFER_INTO, INFER_SHAPES };

static void *take(size_t bytes) {
  void *data = bytes ? malloc(bytes) : NULL;
  if (bytes && fread(data, 1, bytes, stdin) != bytes) exit(101);
  return data;
}

static int64_t take_number(void) { return *(int64_t *)take(sizeof(int64_t)); }

static void give_number(int64_t number) { fwrite(&number, sizeof number, 1, stdout); }

static satura_value take_input(const satura_value *outputs) {
  int rank = (int)take_number();
  if (rank < 0) return outputs[-1 - rank];
  const int64_t *shape = take(rank * sizeof *shape);
  size_t bytes = take_number();
  return (satura_value){take(bytes), bytes, rank, shape};
}

/* Brings a buffer for each output whose size can be known. */
static satura_status infer_into(satura_context *context, const satura_value *inputs,
                                satura_value *outputs) {
  satura_value sizes[SATURA_OUTPUT_COUNT];
  satura_buffer buffers[SATURA_OUTPUT_COUNT];
  satura_status status = satura_infer_shapes(context, inputs, sizes);
  if (status != SATURA_OK) return status;
  for (int i = 0; i < SATURA_OUTPUT_COUNT; i++) {
    buffers[i] = (satura_buffer){sizes[i].bytes ? malloc(sizes[i].bytes) : NULL, sizes[i].bytes};
  }
  status = satura_infer_into(context, inputs, buffers, outputs);
  for (int i = 0; status == SATURA_OK && i < SATURA_OUTPUT_COUNT; i++) {
    if (buffers[i].data && outputs[i].data != buffers[i].data) exit(102);
  }
  return status;
}

int main(int argc, char **argv) {
  satura_value inputs[SATURA_INPUT_COUNT], outputs[SATURA_OUTPUT_COUNT];
  satura_context *context;
  if (argc != 3 || satura_create(argv[1], atoi(argv[2]), &context) != SATURA_OK) return 100;

  for (int64_t call; fread(&call, sizeof call, 1, stdin);) {
    for (int i = 0; i < SATURA_INPUT_COUNT; i++) inputs[i] = take_input(outputs);
    satura_status status = call == INFER        ? satura_infer(context, inputs, outputs)
                           : call == INFER_INTO ? infer_into(context, inputs, outputs)
                                                : satura_infer_shapes(context, inputs, outputs);
    give_number(status);
    give_number(strlen(satura_last_error(context)));
    fputs(satura_last_error(context), stdout);
    for (int i = 0; status == SATURA_OK && i < SATURA_OUTPUT_COUNT; i++) {
      give_number(outputs[i].rank);
      give_number(outputs[i].bytes);
      fwrite(outputs[i].shape, sizeof(int64_t), outputs[i].rank, stdout);
      if (call != INFER_SHAPES) fwrite(outputs[i].data, 1, outputs[i].bytes, stdout);
    }
  }
  satura_free(context);
  return 0;
}

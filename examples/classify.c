/* Runs a compiled classifier that has one float32 input, and prints its best class.
 *
 *     cc examples/classify.c -Iout out/model.o -lm -o classify
 *     ./classify out/weights.bin [INPUT]
 *
 * INPUT holds the input's raw values, as NumPy's `tofile` writes them. Without it they are zeros.
 */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

static void fail(const char *subject, const char *message) {
  fprintf(stderr, "%s: %s\n", subject, message);
  exit(EXIT_FAILURE);
}

static void read_input(const char *path, void *data, size_t bytes) {
  FILE *file = fopen(path, "rb");
  if (!file) fail(path, "it cannot be opened");
  if (fread(data, 1, bytes, file) != bytes || fgetc(file) != EOF) {
    fail(path, "its size is not that of the model's input");
  }
  fclose(file);
}

int main(int argc, char **argv) {
  if (argc < 2 || argc > 3) fail("usage", "classify WEIGHTS [INPUT]");
  if (SATURA_INPUT_COUNT != 1 || SATURA_OUTPUT_COUNT != 1 ||
      satura_inputs[0].type != SATURA_FLOAT || satura_outputs[0].type != SATURA_FLOAT) {
    fail("classify", "the model must have one float32 input and one float32 output");
  }
  if (!satura_inputs[0].bytes || !satura_outputs[0].bytes) {
    fail("classify", "the model's shapes must be fixed, as with --shape");
  }

  float *input = calloc(1, satura_inputs[0].bytes);
  float *scores = malloc(satura_outputs[0].bytes);
  if (!input || !scores) fail("classify", "there is not enough memory");
  if (argc == 3) read_input(argv[2], input, satura_inputs[0].bytes);

  satura_context *context;
  const void *inputs[] = {input};
  void *outputs[] = {scores};
  satura_status status = satura_create(argv[1], 0, &context);
  if (status == SATURA_OK) status = satura_run(context, inputs, outputs);
  if (status != SATURA_OK) fail("classify", satura_status_message(status));

  size_t count = satura_outputs[0].bytes / sizeof *scores, best = 0;
  for (size_t i = 1; i < count; i++) {
    if (scores[i] > scores[best]) best = i;
  }
  printf("class %zu of %zu, with a score of %g\n", best, count, scores[best]);

  satura_free(context);
  free(input);
  free(scores);
  return EXIT_SUCCESS;
}

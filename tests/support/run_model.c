/* Runs a standalone model: run_model WEIGHTS THREADS < inputs > outputs. Exits with its status. */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

static void check(satura_status status) {
  if (status != SATURA_OK) {
    fprintf(stderr, "%s\n", satura_status_message(status));
    exit((int)status);
  }
}

int main(int argc, char **argv) {
  const void *inputs[SATURA_INPUT_COUNT + 1];
  void *outputs[SATURA_OUTPUT_COUNT + 1];
  satura_context *context;
  if (argc != 3) return 100;
  check(satura_create(argv[1], atoi(argv[2]), &context));

  for (int i = 0; satura_inputs[i].name; i++) {
    void *data = malloc(satura_inputs[i].bytes + 1);
    if (fread(data, 1, satura_inputs[i].bytes, stdin) != satura_inputs[i].bytes) return 101;
    inputs[i] = data;
    fprintf(stderr, "%s\n", satura_inputs[i].name);
  }
  for (int i = 0; satura_outputs[i].name; i++) outputs[i] = malloc(satura_outputs[i].bytes + 1);

  for (int run = 0; run < 3; run++) check(satura_run(context, inputs, outputs));
  for (int i = 0; satura_outputs[i].name; i++) {
    fwrite(outputs[i], 1, satura_outputs[i].bytes, stdout);
  }
  satura_free(context);
  return 0;
}

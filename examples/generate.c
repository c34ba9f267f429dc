/* Continues a prompt greedily with a compiled language model that has a key/value cache.
 *
 *     satura optimize smollm2.onnx -o out
 *     cc examples/generate.c -Iout out/model.o -lm -o generate
 *     ./generate out/weights.bin 504 3575 282 4649 314
 *
 * The prompt and the 20 tokens that it prints are token ids. The model's tensors are named as Optimum
 * exports them: input_ids, attention_mask, position_ids and past_key_values.X give logits and
 * present.X.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

#define NEW_TOKENS 20
#define MAX_TOKENS 2048
#define PAST "past_key_values."

static void fail(const char *subject, const char *message) {
  fprintf(stderr, "%s: %s\n", subject, message);
  exit(EXIT_FAILURE);
}

static int find_output(const char *prefix, const char *rest) {
  char name[256];
  snprintf(name, sizeof name, "%s%s", prefix, rest);
  for (int i = 0; i < SATURA_OUTPUT_COUNT; i++) {
    if (!strcmp(satura_outputs[i].name, name)) return i;
  }
  fail(name, "the model has no such output");
  return -1;
}

/* The best token after the last position of logits[1][positions][vocabulary]. */
static int64_t best_token(satura_value logits) {
  int64_t vocabulary = logits.shape[2], best = 0;
  const float *scores = (const float *)logits.data + (logits.shape[1] - 1) * vocabulary;
  for (int64_t i = 1; i < vocabulary; i++) {
    if (scores[i] > scores[best]) best = i;
  }
  return best;
}

int main(int argc, char **argv) {
  if (argc < 3) fail("usage", "generate WEIGHTS TOKEN ...");
  if (argc - 2 + NEW_TOKENS > MAX_TOKENS) fail("generate", "the prompt is too long");
  int logits = find_output("logits", "");
  if (satura_outputs[logits].type != SATURA_FLOAT || satura_outputs[logits].rank != 3) {
    fail("logits", "they must be float32 of shape [batch, positions, vocabulary]");
  }

  static int64_t tokens[MAX_TOKENS], positions[MAX_TOKENS], ones[MAX_TOKENS];
  for (int i = 0; i < MAX_TOKENS; i++) positions[i] = i, ones[i] = 1;
  int64_t cached = 0, total = 0;
  for (int i = 2; i < argc; i++) tokens[total++] = atoll(argv[i]);

  satura_context *context;
  satura_status status = satura_create(argv[1], 0, &context);
  if (status != SATURA_OK) fail(argv[1], satura_status_message(status));

  satura_value inputs[SATURA_INPUT_COUNT], outputs[SATURA_OUTPUT_COUNT];
  int64_t empty_shapes[SATURA_INPUT_COUNT][4];
  for (int step = 0; step < NEW_TOKENS; step++) {
    int64_t fresh[] = {1, total - cached}, whole[] = {1, total};
    size_t fresh_bytes = fresh[1] * sizeof(int64_t);
    for (int i = 0; i < SATURA_INPUT_COUNT; i++) {
      const satura_tensor *input = &satura_inputs[i];
      if (!strcmp(input->name, "input_ids")) {
        inputs[i] = (satura_value){tokens + cached, fresh_bytes, 2, fresh};
      } else if (!strcmp(input->name, "position_ids")) {
        inputs[i] = (satura_value){positions + cached, fresh_bytes, 2, fresh};
      } else if (!strcmp(input->name, "attention_mask")) {
        inputs[i] = (satura_value){ones, total * sizeof(int64_t), 2, whole};
      } else if (strncmp(input->name, PAST, strlen(PAST)) || input->rank != 4) {
        fail(input->name, "this program does not know the input");
      } else if (step > 0) {
        /* The last run's output goes back in as it is. */
        inputs[i] = outputs[find_output("present.", input->name + strlen(PAST))];
      } else {
        int64_t *shape = empty_shapes[i]; /* batch, heads, positions, head size */
        shape[0] = 1, shape[1] = input->shape[1], shape[2] = 0, shape[3] = input->shape[3];
        inputs[i] = (satura_value){NULL, 0, 4, shape};
      }
    }
    if (satura_infer(context, inputs, outputs) != SATURA_OK) {
      fail("generate", satura_last_error(context));
    }
    cached = total;
    tokens[total++] = best_token(outputs[logits]);
    printf("%lld%c", (long long)tokens[cached], step + 1 < NEW_TOKENS ? ' ' : '\n');
  }
  satura_free(context);
  return EXIT_SUCCESS;
}

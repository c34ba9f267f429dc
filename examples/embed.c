/* Embeds texts of any length with a compiled sentence encoder, such as all-MiniLM-L6-v2.
 *
 *     satura optimize minilm.onnx -o out
 *     cc examples/embed.c -Iout out/model.o -lm -o embed
 *     ./embed out/weights.bin ["101 7592 102" ...]
 *
 * A text is its token ids. For each, this prints the start of its embedding and its similarity to
 * the first text.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

#define MAX_TOKENS 512

/* In the vocabulary of all-MiniLM-L6-v2. */
static const char *const EXAMPLES[] = {
    "101 1037 4937 25126 1012 102",                          /* A cat sleeps. */
    "101 1996 18401 2003 6680 2006 1996 10682 1012 102",     /* The kitten is asleep on the sofa. */
    "101 3037 6165 3123 2153 2023 2095 1010 1998 3745 7597 " /* Interest rates rose again this */
    "3062 1012 102",                                         /* year, and share prices fell. */
};

static void fail(const char *message) {
  fprintf(stderr, "embed: %s\n", message);
  exit(EXIT_FAILURE);
}

static int64_t parse_ids(const char *text, int64_t *ids) {
  int64_t count = 0;
  for (char *end; text += strspn(text, " "), *text; text = end) {
    if (count == MAX_TOKENS) fail("a text is too long");
    ids[count++] = strtoll(text, &end, 10);
    if (end == text) fail("a text must be token ids with spaces between them");
  }
  if (count == 0) fail("a text is empty");
  return count;
}

/* The mean of the tokens' vectors, scaled to length 1. The caller frees it. */
static float *pool(const float *vectors, int64_t count, int64_t width) {
  float *mean = calloc(width, sizeof *mean), squares = 0;
  if (!mean) fail("there is not enough memory");
  for (int64_t i = 0; i < count * width; i++) mean[i % width] += vectors[i];
  for (int64_t i = 0; i < width; i++) squares += mean[i] * mean[i];
  for (int64_t i = 0; i < width; i++) mean[i] /= sqrtf(squares);
  return mean;
}

int main(int argc, char **argv) {
  if (argc < 2) fail("usage: embed WEIGHTS [TEXT ...]");
  if (satura_outputs[0].type != SATURA_FLOAT || satura_outputs[0].rank != 3) {
    fail("the first output must be float32 of shape [batch, tokens, width]");
  }
  const char *const *texts = argc > 2 ? (const char *const *)argv + 2 : EXAMPLES;
  int text_count = argc > 2 ? argc - 2 : (int)(sizeof EXAMPLES / sizeof *EXAMPLES);

  satura_context *context;
  satura_status status = satura_create(argv[1], 0, &context);
  if (status != SATURA_OK) fail(satura_status_message(status));

  static int64_t ids[MAX_TOKENS], ones[MAX_TOKENS], zeros[MAX_TOKENS];
  for (int i = 0; i < MAX_TOKENS; i++) ones[i] = 1;

  float *first = NULL;
  for (int text = 0; text < text_count; text++) {
    int64_t count = parse_ids(texts[text], ids), shape[] = {1, count};
    satura_value inputs[SATURA_INPUT_COUNT], outputs[SATURA_OUTPUT_COUNT];
    for (int i = 0; i < SATURA_INPUT_COUNT; i++) {
      const int64_t *data = !strcmp(satura_inputs[i].name, "input_ids")        ? ids
                            : !strcmp(satura_inputs[i].name, "attention_mask") ? ones
                                                                               : zeros;
      inputs[i] = (satura_value){data, count * sizeof *data, 2, shape};
    }
    if (satura_infer(context, inputs, outputs) != SATURA_OK) fail(satura_last_error(context));

    int64_t width = outputs[0].shape[2];
    float *embedding = pool(outputs[0].data, outputs[0].shape[1], width), similarity = 0;
    if (!first) first = embedding;
    for (int64_t i = 0; i < width; i++) similarity += embedding[i] * first[i];
    printf("%2d tokens:", (int)count);
    for (int64_t i = 0; i < width && i < 4; i++) printf(" % .4f", embedding[i]);
    printf(" ... similarity %.4f\n", similarity);
    if (embedding != first) free(embedding);
  }
  free(first);
  satura_free(context);
  return EXIT_SUCCESS;
}

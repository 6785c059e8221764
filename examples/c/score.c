// Scores requests with an exported model, and none of TensorFlow's libraries. After
// `python examples/wide_and_deep.py FOLDER`, with the archive of `make cpp-package` in PREFIX:
//
//   cc score.c -IPREFIX/include -LPREFIX/lib -Wl,-rpath,PREFIX/lib -lzentf -o score
//   ./score FOLDER/model.zentf FOLDER/numbers.txt FOLDER/ids.txt
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <zentf/c_api.h>

enum { kBatch = 64, kNumbers = 13, kFields = 26 };

static void fail(const char* subject, const char* fault) {
  fprintf(stderr, "%s: %s\n", subject, fault);
  exit(EXIT_FAILURE);
}

// float and int32_t both take 4 bytes.
static void read_values(const char* path, const char* format, int count, void* values) {
  FILE* file = fopen(path, "r");
  if (file == NULL) fail(path, "cannot open it");
  for (int i = 0; i < count; ++i) {
    if (fscanf(file, format, (char*)values + 4 * i) != 1) fail(path, "it has too few numbers");
  }
  fclose(file);
}

int main(int argc, char** argv) {
  if (argc != 4) fail("usage", "score MODEL NUMBERS IDS");
  static float numbers[kBatch][kNumbers];
  static int32_t ids[kBatch][kFields];
  read_values(argv[2], "%f", kBatch * kNumbers, numbers);
  read_values(argv[3], "%" SCNd32, kBatch * kFields, ids);

  zentf_model* model = NULL;
  if (zentf_load(argv[1], &model) != ZENTF_OK) fail("zentf", zentf_error());

  const int64_t numbers_shape[] = {kBatch, kNumbers}, ids_shape[] = {kBatch, kFields};
  const zentf_tensor inputs[] = {{"numbers", ZENTF_FLOAT32, 2, numbers_shape, numbers},
                                 {"ids", ZENTF_INT32, 2, ids_shape, ids}};
  zentf_results* results = NULL;
  if (zentf_run(model, inputs, 2, &results) != ZENTF_OK) fail("zentf", zentf_error());

  const zentf_tensor* scores = zentf_result(results, 0);
  for (int64_t row = 0; row < scores->shape[0]; ++row)
    printf("%.9g\n", ((const float*)scores->data)[row]);

  zentf_free_results(results);
  zentf_unload(model);
  return EXIT_SUCCESS;
}

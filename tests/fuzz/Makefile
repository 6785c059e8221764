# `make fuzz` runs this from the top of the repository. libFuzzer needs Clang.

CLANG ?= clang++
FUZZ_SECONDS ?= 1200

OUT := build/fuzz
FLAGS := -std=c++20 -I. -O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS \
	-fsanitize=address,undefined -fno-sanitize-recover=all
LAYERS := $(addprefix engine/,base ir ir/ops rules schema) \
	$(addprefix tensorflow_plugin/,graphdef lowering pass)
SOURCES := $(wildcard $(LAYERS:=/*.cc)) \
	$(wildcard tests/fuzz/*.cc) tests/cpp/graph_maker.cc tests/cpp/soundness.cc
OBJECTS := $(SOURCES:%.cc=$(OUT)/%.o)

run: $(OUT)/pass_fuzzer $(OUT)/seeds
	@mkdir -p $(OUT)/corpus
	$< -max_total_time=$(FUZZ_SECONDS) -timeout=25 -max_len=40000 -print_funcs=0 \
		-entropic_scale_per_exec_time=1 -print_final_stats=1 \
		-artifact_prefix=$(OUT)/ $(OUT)/corpus $(OUT)/seeds

$(OUT)/pass_fuzzer: $(OBJECTS)
	$(CLANG) $(FLAGS) -fsanitize=fuzzer $^ -o $@

# Only the plugin's own code guides the search.
$(OUT)/engine/%.o $(OUT)/tensorflow_plugin/%.o: FLAGS += -fsanitize-coverage=inline-8bit-counters,pc-table

$(OUT)/%.o: %.cc
	@mkdir -p $(@D)
	$(CLANG) $(FLAGS) -MMD -MP -c $< -o $@

$(OUT)/seeds: tests/fuzz/make_seeds.py
	rm -rf $@
	TF_CPP_MIN_LOG_LEVEL=2 .venv/bin/python $< $@

.PHONY: run
-include $(OBJECTS:.o=.d)

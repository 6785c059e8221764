# `make fuzz` runs this from the top of the repository. libFuzzer needs Clang.

CLANG ?= clang++
FUZZ_SECONDS ?= 1200

OUT := build/fuzz
FLAGS := -std=c++20 -I. -O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS \
	-fsanitize=address,undefined -fno-sanitize-recover=all
LAYERS := $(addprefix engine/,base compiler compose ir ir/ops rules runtime schema storage) \
	$(addprefix tensorflow_plugin/,graphdef lowering pass)
SOURCES := $(wildcard $(LAYERS:=/*.cc)) \
	$(addprefix tensorflow_plugin/exported/,model_file.cc stored_graph.cc) \
	tests/fuzz/mutator.cc tests/cpp/graph_maker.cc tests/cpp/soundness.cc
OBJECTS := $(SOURCES:%.cc=$(OUT)/%.o)
FUZZERS := pass model

run: $(FUZZERS:%=$(OUT)/%_fuzzer) $(OUT)/seeds
	for fuzzer in $(FUZZERS); do \
		mkdir -p $(OUT)/corpus/$$fuzzer && \
		$(OUT)/$${fuzzer}_fuzzer -max_total_time=$(FUZZ_SECONDS) -timeout=25 -max_len=40000 \
			-print_funcs=0 -entropic_scale_per_exec_time=1 -print_final_stats=1 \
			-artifact_prefix=$(OUT)/ $(OUT)/corpus/$$fuzzer $(OUT)/seeds/$$fuzzer || exit; \
	done

$(OUT)/%_fuzzer: $(OUT)/tests/fuzz/%_fuzzer.o $(OBJECTS)
	$(CLANG) $(FLAGS) -fsanitize=fuzzer $^ -o $@

# Only the library's own code guides the search.
$(OUT)/engine/%.o $(OUT)/tensorflow_plugin/%.o: FLAGS += -fsanitize-coverage=inline-8bit-counters,pc-table

$(OUT)/%.o: %.cc
	@mkdir -p $(@D)
	$(CLANG) $(FLAGS) -MMD -MP -c $< -o $@

$(OUT)/seeds: tests/fuzz/make_seeds.py
	rm -rf $@
	TF_CPP_MIN_LOG_LEVEL=2 .venv/bin/python -m tests.fuzz.make_seeds $@

.PHONY: run
.SECONDARY:
-include $(OBJECTS:.o=.d) $(FUZZERS:%=$(OUT)/tests/fuzz/%_fuzzer.d)

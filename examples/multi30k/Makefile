# Multi30k, from download to score. The corpus is for non-commercial research.
#
#   make              lowercased, tokenized text as in papers; default settings; 10 minutes
#   make raw          text as it was written; default settings; 5 minutes
#   make best         as the first, with a wider model and search; 20 minutes
#   make rnnsearch    as the first, with Bahdanau's model; `make luong` for Luong's
#   make download     only fetches the raw text, in all three languages
#   make ablations    what each part of Luong's model adds; about 20 minutes on one core
#
# TARGET=fr trains English to French, and TIME=2m sets another budget. Run again to resume.
# DATA=FOLDER takes the place of the download. It holds {train,val,test2016}.{en,de,fr}, plain or
# compressed, and the same again in tok/.

NMTKIT ?= $(abspath $(dir $(lastword $(MAKEFILE_LIST)))../../bin/nmtkit)
TARGET ?= de
WORK ?= work
DATA ?= $(WORK)/download

URL := https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1
RUN := $(WORK)/en-$(TARGET)

TOKENIZED := tok best rnnsearch luong

tok rnnsearch luong: TIME ?= 10m
raw: TIME ?= 5m
best: TIME ?= 20m
tok raw: MODEL := --arch transformer-tiny
rnnsearch luong: MODEL = --arch $@
best: MODEL := --width 192 --feed-forward-width 384 --heads 6 --decoder-layers 3 --dropout 0.2
best: SEARCH := --beam 5 --exact --lenpen 1.5
$(TOKENIZED) ablations: SCORING := --tokenize none

.PHONY: $(TOKENIZED) raw ablations download clean
.DELETE_ON_ERROR:
.SECONDARY:

$(TOKENIZED): $(RUN)/data-tok
raw: $(RUN)/data-raw

# Training is not skipped by file dates: it knows best whether its budget is spent.
$(TOKENIZED) raw:
	$(NMTKIT) train $< $(MODEL) --max-time $(TIME) --save-dir $(RUN)/$@
	$(NMTKIT) translate $< --gen-subset test $(SEARCH) -m $(RUN)/$@ -o $(RUN)/$@.$(TARGET)
	$(NMTKIT) score $(SCORING) -r $(REFERENCE) < $(RUN)/$@.$(TARGET)

# Each row of the table is a model, with what it changes. All make the same number of updates.
UPDATES ?= 1000
ablation-seq2seq := --arch seq2seq
ablation-seq2seq-unreversed := --arch seq2seq --no-reverse-source
ablation-luong := --arch luong
ablation-luong-unreversed := --arch luong --no-reverse-source
ablation-luong-unfed := --arch luong --no-input-feeding
ablation-luong-local-p := --arch luong --attention-window local-p
ablation-words := --arch luong
ABLATIONS := luong luong-unreversed luong-unfed luong-local-p seq2seq seq2seq-unreversed \
    words words-unreplaced

ablations: $(ABLATIONS:%=$(RUN)/ablations/%.$(TARGET))
	$(NMTKIT) score $(SCORING) -r $(REFERENCE) $^ $(ABLATIONS:%=--name %)

data_of = $(RUN)/data-$(if $(filter words%,$1),words,tok)

.SECONDEXPANSION:
$(RUN)/ablations/%.$(TARGET): $$(call data_of,$$*)
	$(NMTKIT) train $< $(ablation-$*) --max-update $(UPDATES) --save-dir $(@D)/$*
	$(NMTKIT) translate $< --gen-subset test -m $(@D)/$* -o $@

$(RUN)/ablations/words-unreplaced.$(TARGET): $(RUN)/ablations/words.$(TARGET)
	$(NMTKIT) translate $(RUN)/data-words --gen-subset test -m $(@D)/words --unk keep -o $@

TEXT := $(DATA)/tok
raw $(RUN)/data-raw: TEXT := $(DATA)
REFERENCE = $(call find,$(TEXT)/test2016.$(TARGET))

# A file as it is there, compressed or not.
find = $(firstword $(wildcard $1 $1.gz $1.xz $1.zst) $1)
files = $(foreach part,train val test2016,$(foreach side,en $(TARGET),$(call find,$1/$(part).$(side))))

$(RUN)/data-tok $(RUN)/data-words: $(call files,$(DATA)/tok)
$(RUN)/data-words: VOCABULARY := --model-type word --vocab-size 8000
$(RUN)/data-raw: $(call files,$(DATA))
$(RUN)/data-tok $(RUN)/data-words $(RUN)/data-raw:
	$(NMTKIT) preprocess -s en -t $(TARGET) $(VOCABULARY) --destdir $@ \
	    --trainpref $(TEXT)/train --validpref $(TEXT)/val --testpref $(TEXT)/test2016

download: $(foreach part,train val test2016,$(addprefix $(WORK)/download/$(part).,en de fr))

upstream = $(subst test2016,test_2016_flickr,$1)
fetch := curl --fail --silent --show-error --location --create-dirs

$(WORK)/download/tok/%:
	$(fetch) -o $@ $(URL)/tok/$(call upstream,$(basename $*)).lc.norm.tok$(suffix $*)

$(WORK)/download/%:
	$(fetch) -o $@.gz $(URL)/raw/$(call upstream,$*).gz
	gunzip $@.gz

clean:
	rm -rf $(RUN)

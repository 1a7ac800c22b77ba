# One model for four directions of Multi30k, and German to French, which it never sees.
#
#   make -C ../multi30k download
#   make             trains for 30 minutes; scores each direction, zero-shot and through English
#   make disjoint    the same, where no sentence has both a German and a French translation
#   make singles     a model for each direction, each in a quarter of the time
#
# DATA holds {train,val,test2016}.{en,de,fr}, plain or compressed. Run again to resume.

HERE := $(dir $(lastword $(MAKEFILE_LIST)))
NMTKIT ?= $(abspath $(HERE)../../bin/nmtkit)
PYTHON ?= $(firstword $(wildcard $(HERE)../../.venv/bin/python) python3)
DATA ?= $(HERE)../multi30k/work/download
WORK ?= work
SECONDS ?= 1800
# Four directions need more room than one, and overfit later.
MODEL ?= --width 192 --feed-forward-width 384 --decoder-layers 3 --agreement 0 --max-tokens 4096
PAIRS := en-de de-en en-fr fr-en

# A file as it is there, compressed or not.
find = $(firstword $(wildcard $1 $1.gz $1.xz $1.zst) $1)
unpack = $(if $(filter %.xz,$1),xz,$(if $(filter %.zst,$1),zstd,gzip)) -dcf $1
comma := ,
source = $(firstword $(subst -, ,$1))
target = $(lastword $(subst -, ,$1))
evaluation := --validpref $(DATA)/val --testpref $(DATA)/test2016

# Translates and scores the test set: a model, a pair, an ending for the file, and more flags.
define test
$(NMTKIT) translate -m $(WORK)/$1 -s $(call source,$2) -t $(call target,$2) $4 \
    -i $(call find,$(DATA)/test2016.$(call source,$2)) -o $(WORK)/$1.$2$3
$(NMTKIT) score -r $(call find,$(DATA)/test2016.$(call target,$2)) -i $(WORK)/$1.$2$3

endef

SHELL := bash
.SHELLFLAGS := -o pipefail -c
.PHONY: shared disjoint singles $(PAIRS) clean
.DELETE_ON_ERROR:
.SECONDARY:
.NOTPARALLEL:

# Training is not skipped by file dates: it knows best whether its budget is spent.
shared disjoint: %: $(WORK)/%-data
	$(NMTKIT) train $< $(MODEL) --max-time $(SECONDS) --save-dir $(WORK)/$@
	$(foreach pair,$(PAIRS) de-fr,$(call test,$@,$(pair)))
	$(PYTHON) $(HERE)identify.py $(foreach each,en de fr,$(call find,$(DATA)/train.$(each))) \
	    < $(WORK)/$@.de-fr
	$(call test,$@,de-fr,.pivot,--pivot en)

singles: $(PAIRS)

$(PAIRS): %: $(WORK)/%-data
	$(NMTKIT) train $< --max-time $$(($(SECONDS) / 4)) --save-dir $(WORK)/$@
	$(call test,$@,$@)

$(PAIRS:%=$(WORK)/%-data): $(WORK)/%-data:
	$(NMTKIT) preprocess -s $(call source,$*) -t $(call target,$*) --destdir $@ \
	    --trainpref $(DATA)/train $(evaluation)

$(WORK)/shared-data: TEXT := $(DATA)/train
$(WORK)/disjoint-data: TEXT := $(WORK)/half
$(WORK)/disjoint-data: $(addprefix $(WORK)/half.,en-de.en en-de.de en-fr.en en-fr.fr)
$(WORK)/shared-data $(WORK)/disjoint-data:
	$(NMTKIT) preprocess --pairs $(subst $() ,$(comma),$(PAIRS)) --destdir $@ \
	    --trainpref $(TEXT) $(evaluation)

# German gets the odd lines, and French the even ones.
$(WORK)/half.%:
	mkdir -p $(WORK)
	$(call unpack,$(call find,$(DATA)/train$(suffix $*))) \
	    | awk 'NR % 2 == $(if $(filter en-de.%,$*),1,0)' > $@

clean:
	rm -rf $(WORK)

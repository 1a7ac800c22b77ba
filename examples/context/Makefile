# The previous sentence as context (Tiedemann and Scherrer 2017): T5-small, fine-tuned on Europarl.
#
#   make DATA=FOLDER SETS=FOLDER             trains for 20 minutes; BLEU and the contrastive sets
#   make DATA=FOLDER SETS=FOLDER baseline    the same text and updates without context
#
# DATA holds {train,dev,test}.{en,fr,docs}, plain or compressed. SETS holds anaphora.json and
# lexical-choice.json, from github.com/rbawden/discourse-mt-test-sets. Run again to resume.

HERE := $(dir $(lastword $(MAKEFILE_LIST)))
NMTKIT ?= $(abspath $(HERE)../../bin/nmtkit)
PYTHON ?= $(firstword $(wildcard $(HERE)../../.venv/bin/python) python3)
WORK ?= work
MODEL ?= google-t5/t5-small
UPDATES ?= 640
# How often a sentence of the passages with pronouns is drawn, against one of all Europarl.
PRONOUN_WEIGHT ?= 20

ifeq ($(and $(DATA),$(SETS))$(filter clean,$(MAKECMDGOALS)),)
$(error Give DATA=FOLDER, which holds {train,dev,test}.{en,fr,docs}, and SETS=FOLDER)
endif

# A file as it is there, compressed or not.
find = $(firstword $(wildcard $1 $1.gz $1.xz $1.zst) $1)

.PHONY: context baseline clean
.DELETE_ON_ERROR:
.SECONDARY:

# Training is not skipped by file dates: it knows best whether its budget is spent.
context baseline: %: $(WORK)/%-data
	$(NMTKIT) train $< --finetune-from-model $(MODEL) --max-update $(UPDATES) --save-dir $(WORK)/$@
	$(NMTKIT) score -m $(WORK)/$@ --contrastive $(SETS)/anaphora.json
	$(NMTKIT) score -m $(WORK)/$@ --contrastive $(SETS)/lexical-choice.json
	$(NMTKIT) translate $< -m $(WORK)/$@ -o $(WORK)/$@.fr
	$(NMTKIT) score -r $(call find,$(DATA)/test.fr) -i $(WORK)/$@.fr

$(WORK)/pronouns.docs: $(foreach suffix,en fr docs,$(call find,$(DATA)/train.$(suffix)))
	mkdir -p $(WORK)
	$(PYTHON) $(HERE)pronouns.py $^ $(WORK)/pronouns

$(WORK)/context-data: CONTEXT := --context 1
$(WORK)/context-data $(WORK)/baseline-data: $(WORK)/pronouns.docs
	$(NMTKIT) preprocess -s en -t fr $(CONTEXT) --bpe $(MODEL) --destdir $@ \
	    --trainpref $(DATA)/train --weight 1 --trainpref $(WORK)/pronouns --weight $(PRONOUN_WEIGHT) \
	    --validpref $(DATA)/dev --testpref $(DATA)/test

clean:
	rm -rf $(WORK)

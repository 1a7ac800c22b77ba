# Multi30k, from download to score. The corpus is for non-commercial research.
#
#   make          lowercased, tokenized text as in papers; default settings; 10 minutes
#   make raw      text as it was written; default settings; 5 minutes
#   make best     as the first, with a wider model and search; 20 minutes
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

tok: TIME ?= 10m
raw: TIME ?= 5m
best: TIME ?= 20m
tok raw: MODEL := --arch transformer-tiny
best: MODEL := --width 192 --feed-forward-width 384 --heads 6 --decoder-layers 3 --dropout 0.2
best: SEARCH := --beam 5 --exact --lenpen 1.5
tok best: SCORING := --tokenize none

.PHONY: tok raw best clean
.DELETE_ON_ERROR:
.SECONDARY:

tok best: $(RUN)/data-tok
raw: $(RUN)/data-raw

# Training is not skipped by file dates: it knows best whether its budget is spent.
tok raw best:
	$(NMTKIT) train $< $(MODEL) --max-time $(TIME) --save-dir $(RUN)/$@
	$(NMTKIT) translate $< --gen-subset test $(SEARCH) -m $(RUN)/$@ -o $(RUN)/$@.$(TARGET)
	$(NMTKIT) score $(SCORING) -r $(call find,$(TEXT)/test2016.$(TARGET)) < $(RUN)/$@.$(TARGET)

tok best $(RUN)/data-tok: TEXT := $(DATA)/tok
raw $(RUN)/data-raw: TEXT := $(DATA)

# A file as it is there, compressed or not.
find = $(firstword $(wildcard $1 $1.gz $1.xz $1.zst) $1)
files = $(foreach part,train val test2016,$(foreach side,en $(TARGET),$(call find,$1/$(part).$(side))))

$(RUN)/data-tok: $(call files,$(DATA)/tok)
$(RUN)/data-raw: $(call files,$(DATA))
$(RUN)/data-tok $(RUN)/data-raw:
	$(NMTKIT) preprocess -s en -t $(TARGET) --destdir $@ \
	    --trainpref $(TEXT)/train --validpref $(TEXT)/val --testpref $(TEXT)/test2016

upstream = $(subst test2016,test_2016_flickr,$1)
download := curl --fail --silent --show-error --location --create-dirs

$(WORK)/download/tok/%:
	$(download) -o $@ $(URL)/tok/$(call upstream,$(basename $*)).lc.norm.tok$(suffix $*)

$(WORK)/download/%:
	$(download) -o $@.gz $(URL)/raw/$(call upstream,$*).gz
	gunzip $@.gz

clean:
	rm -rf $(RUN)

# Pictures as the source, from download to score. It needs nmtkit's `images` extra.
# The photos are for non-commercial research, and may not be redistributed.
#
#   make              both of the following
#   make captions     Flickr8k, by show-tell and show-attend-tell, and attention.html
#   make multimodal   English to German with its photos, with wrong ones and with none
#
# Run again to resume. These take the place of the downloads:
#   PHOTOS=FOLDER     Flickr8k's photos
#   CAPTIONS=FILE     their captions, as CSV with the columns image and caption
#   LISTS=FOLDER      Flickr_8k.{train,dev,test}Images.txt
#   MULTI30K=FOLDER   data/task1 of Multi30k

HERE := $(dir $(lastword $(MAKEFILE_LIST)))
NMTKIT ?= $(abspath $(HERE)../../bin/nmtkit)
WORK ?= work
PHOTOS ?= $(WORK)/download/photos
CAPTIONS ?= $(WORK)/download/captions.csv
LISTS ?= $(WORK)/download/lists
MULTI30K ?= $(WORK)/download/multi30k

TEXT := $(WORK)/corpora
CAPTIONERS := show-tell show-attend-tell
TRANSLATORS := text photos shuffled
splits = --trainpref $(TEXT)/$1/train --validpref $(TEXT)/$1/dev --testpref $(TEXT)/$1/test

.PHONY: all captions multimodal $(CAPTIONERS) $(TRANSLATORS) clean
.DELETE_ON_ERROR:
.SECONDARY:

all: captions multimodal

captions: $(CAPTIONERS)
	$(NMTKIT) score --tokenize none $(^:%=$(WORK)/%.en) \
	    $(foreach n,en 2.en 3.en 4.en 5.en,-r $(TEXT)/flickr8k/test.$n)
	$(NMTKIT) align-viz -m $(WORK)/show-attend-tell --source $(TEXT)/flickr8k/test.images \
	    --lines 1-20 -o $(WORK)/attention.html

show-attend-tell: RECIPE := --dropout 0.2
$(CAPTIONERS): $(WORK)/data-captions
	$(NMTKIT) train $< --arch $@ $(RECIPE) --max-epoch 6 --save-dir $(WORK)/$@
	$(NMTKIT) translate $< -m $(WORK)/$@ --lenpen 0.5 -o $(WORK)/$@.en

# The last system was trained with the right photos, and is tested with wrong ones.
multimodal: $(TRANSLATORS)
	$(NMTKIT) translate $(WORK)/data-shuffled -m $(WORK)/photos -o $(WORK)/misled.de
	$(NMTKIT) score --tokenize none -r $(TEXT)/multi30k/test.de $(^:%=$(WORK)/%.de) $(WORK)/misled.de

$(TRANSLATORS): %: $(WORK)/data-%
	$(NMTKIT) train $< --max-epoch 20 --save-dir $(WORK)/$@
	$(NMTKIT) translate $< -m $(WORK)/$@ -o $(WORK)/$@.de

# Only this runs the image network over the photos.
$(WORK)/data-captions: $(TEXT)/written
	$(NMTKIT) preprocess --images -t en --vocab-size 2500 $(call splits,flickr8k) --destdir $@

PAIR := -s en -t de --vocab-size 3500

$(WORK)/data-text: $(TEXT)/written
	$(NMTKIT) preprocess $(PAIR) $(call splits,multi30k) --destdir $@

$(WORK)/data-photos: CORPUS := multi30k
$(WORK)/data-shuffled: CORPUS := multi30k/shuffled
$(WORK)/data-photos $(WORK)/data-shuffled: $(WORK)/data-captions
	$(NMTKIT) preprocess $(PAIR) --images --reuse-images $< $(call splits,$(CORPUS)) --destdir $@

MULTI30K_FILES := $(foreach part,train val test_2016_flickr,\
    image_splits/$(part).txt tok/$(part).lc.norm.tok.en tok/$(part).lc.norm.tok.de)

$(TEXT)/written: $(PHOTOS) $(CAPTIONS) $(MULTI30K_FILES:%=$(MULTI30K)/%) \
    $(foreach split,train dev test,$(LISTS)/Flickr_8k.$(split)Images.txt)
	python3 $(HERE)corpora.py $(abspath $(PHOTOS)) $(CAPTIONS) $(LISTS) $(MULTI30K) $(TEXT)
	touch $@

RAW := https://raw.githubusercontent.com
PHOTO_COMMIT := 56a15d913c3f290e2ee896386ece6076c1eea02e
download := curl --fail --silent --show-error --location --create-dirs

$(WORK)/download/photos:
	$(download) -o $@.tar.gz https://github.com/RlNZLER/Image-Text-Matching/archive/$(PHOTO_COMMIT).tar.gz
	mkdir -p $@.partial
	tar -xzf $@.tar.gz -C $@.partial --strip-components 3 Image-Text-Matching-$(PHOTO_COMMIT)/data/images
	mv $@.partial $@
	rm $@.tar.gz

$(WORK)/download/captions.csv:
	$(download) -o $@ $(RAW)/quantumnaan/sic_translator/d27da85cff2dbf143fcaf365aece667d66c4298f/data/ignore_captions.txt

$(WORK)/download/lists/%:
	$(download) -o $@ $(RAW)/b43646/Image-Caption/8bf52a65d386b88d55e78e7d176b3f120a5a12a8/$*

$(WORK)/download/multi30k/%:
	$(download) -o $@ $(RAW)/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/$*

clean:
	rm -rf $(addprefix $(WORK)/,$(CAPTIONERS) $(TRANSLATORS) *.en *.de attention.html)
